pub(crate) fn declare(_: &mut crate::Registry) {}
