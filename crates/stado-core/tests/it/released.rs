//! The README examples of release 0.1.0, which must keep compiling and running unchanged.

mod one_adapter {
    include!("released/one_adapter.rs");

    #[test]
    fn runs() {
        main().unwrap();
    }
}

mod two_vendors {
    include!("released/two_vendors.rs");

    #[test]
    fn runs() {
        main().unwrap();
    }
}
