//! The bucket client and cache, the clock, and the messages between services.
