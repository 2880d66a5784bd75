//! The README examples of release 0.1.0, which must keep compiling and running unchanged.

mod own_vendor {
    include!("released/own_vendor.rs");

    #[test]
    fn runs() {
        main().unwrap();
    }
}

mod time_and_faults {
    include!("released/time_and_faults.rs");

    #[test]
    fn runs() {
        main();
    }
}
