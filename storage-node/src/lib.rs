//! Folds the log into bases in the bucket.
