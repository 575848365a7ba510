//! The plan alone, on observations set by hand: for moments that the simulation cannot aim at.

mod address;
mod experiments;
mod handover;
mod leaving;
mod proving;
mod registration;
mod rivals;
mod scene;
mod shutdown;
mod slots;
mod standing_in;
mod status;
