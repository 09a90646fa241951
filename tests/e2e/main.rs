mod sandbox;
mod setup;
