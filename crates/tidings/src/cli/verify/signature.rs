//! The schemes that `verify` can check. For each, it knows the usual mistakes that make a signature
//! fail.

tidings_engine::vocabulary! {
    pub enum Signature {
        Standard = "standard",
        Ed25519 = "ed25519",
        Skribly = "skribly",
    }
}
