//! The API's objects, cut down to what DNS needs and checked once, when they are made.

pub(crate) mod fields;
pub(crate) mod label;
pub(crate) mod object;
pub(crate) mod pod;
pub(crate) mod selector;
pub(crate) mod service;
pub(crate) mod slice;
