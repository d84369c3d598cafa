//! Finding out when bytes that were handed over to be written have left memory.

use bytes::Bytes;

/// The same bytes, which keep `guard` alive until the last copy of them has been written or
/// dropped.
pub fn with_guard(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Guarded {
        bytes,
        _guard: guard,
    })
}

struct Guarded<G> {
    bytes: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for Guarded<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
