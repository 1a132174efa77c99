//! Text that nobody can guess.

/// 128 bits, in hexadecimal.
pub(crate) fn token() -> String {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
