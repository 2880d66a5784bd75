//! The roles of the credentials with which the coordinator reaches jobs' data outside Stado.

use crate::Service;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataRole {
    Bucket(Service),
    HuggingFace,
}

impl DataRole {
    pub const ALL: [Self; 4] = [
        Self::Bucket(Service::S3),
        Self::Bucket(Service::Gcs),
        Self::Bucket(Service::Azure),
        Self::HuggingFace,
    ];

    pub fn named(role: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == role)
    }

    pub fn name(self) -> String {
        match self {
            Self::Bucket(service) => format!("data-{}", service.as_str()),
            Self::HuggingFace => "data-huggingface".to_owned(),
        }
    }

    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Bucket(service) => service.fields(),
            Self::HuggingFace => &["token"],
        }
    }

    pub fn required_fields(self) -> &'static [&'static str] {
        match self {
            Self::Bucket(service) => service.required_fields(),
            Self::HuggingFace => self.fields(),
        }
    }
}
