//! The signature schemes that `verify` can check, which are those whose usual mistakes it knows.

tidings_engine::vocabulary! {
    pub enum Signature {
        Standard = "standard",
        Ed25519 = "ed25519",
        Skribly = "skribly",
    }
}
