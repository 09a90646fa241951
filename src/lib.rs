#[doc(hidden)]
pub mod sandbox;
