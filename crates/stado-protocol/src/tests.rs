//! Properties of ids and frames that hold for any input, over fixed seeds.

use fastrand::Rng;
use stado_model::{AttemptId, IndexRange, SecretField, Target};

use crate::link::{Segment, Stream};
use crate::{Token, user_name};

#[test]
fn whatever_parses_as_an_id_a_range_or_a_frame_reads_back_the_same() {
    let pieces = ["b", "B", "0", "7", "4294967295", ".", "-", "+", " ", "é", "#", "stado_", "_"];
    let mut parsed = 0;
    for seed in 0..20_000 {
        let mut random = Rng::with_seed(seed);
        let start = random.choice(["", "b7", "b7.0."]).unwrap();
        let rest = (0..random.usize(0..=6)).filter_map(|_| random.choice(pieces));
        let typed = format!("{start}{}", String::from_iter(rest));
        let _ = (typed.parse::<Token>(), typed.parse::<SecretField>(), user_name(&typed));
        if let Ok(target) = typed.parse::<Target>() {
            assert_eq!(target.to_string().parse(), Ok(target), "{typed}");
        }
        if let Ok(range) = typed.parse::<IndexRange>() {
            assert!((1..=IndexRange::MAX_JOBS).contains(&range.count()), "{typed}");
            assert_eq!(String::from(range).parse(), Ok(range), "{typed}");
        }
        if let Ok(attempt) = typed.parse::<AttemptId>() {
            let bytes = Vec::from_iter((0..9).map(|_| random.u8(8..12))).into();
            let chunk = Segment { stream: Stream::Log(attempt), offset: random.u64(..), bytes };
            assert_eq!(Segment::decode(&chunk.encode()), Some(chunk));
            parsed += 1;
        }
    }
    assert!(parsed > 0);
}
