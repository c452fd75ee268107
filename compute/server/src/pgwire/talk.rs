//! Follows a relayed session's messages far enough to know where each ends, and when the session is at rest.

const HEADER_BYTES: usize = 5;
/// No message starts with it. From the owner, it says that the session has left, and that the rest is for the relay.
pub(super) const MOVED: u8 = 0;

#[derive(Default)]
pub(super) struct Talk {
    asked: Frames,
    answered: Frames,
}

impl Talk {
    /// For a session whose login was answered by another owner.
    pub fn resumed() -> Self {
        Self { asked: Frames::default(), answered: Frames { turns: 1, status: b'I', ..Frames::default() } }
    }

    pub fn ask(&mut self, bytes: &[u8]) {
        self.asked.pass(bytes, b"QSF", None);
    }

    /// Returns how many of the bytes are for the client: all, unless [`MOVED`] follows them.
    pub fn answer(&mut self, bytes: &[u8]) -> usize {
        bytes.len() - self.answered.pass(bytes, b"Z", Some(MOVED)).len()
    }

    /// Whether the client can be sent an error, and has not just had one.
    pub fn takes_last_words(&self) -> bool {
        self.answered.is_between_messages() && self.answered.last_kind != b'E'
    }

    /// Every request has been answered, and no transaction is open. The login has an answer too.
    pub fn is_at_rest(&self) -> bool {
        let Self { asked, answered } = self;
        asked.ends_with_turn
            && answered.is_between_messages()
            && answered.turns == asked.turns + 1
            && answered.status == b'I'
    }
}

/// One direction's messages.
struct Frames {
    header: Vec<u8>,
    body_bytes_left: usize,
    last_kind: u8,
    /// The messages after which it is the other side's turn, and the last byte of the latest.
    turns: u64,
    status: u8,
    ends_with_turn: bool,
}

impl Default for Frames {
    fn default() -> Self {
        Self { header: Vec::new(), body_bytes_left: 0, last_kind: 0, turns: 0, status: 0, ends_with_turn: true }
    }
}

impl Frames {
    /// Returns what is left, from a message of `stop_kind` on.
    fn pass<'a>(&mut self, mut bytes: &'a [u8], turn_kinds: &[u8], stop_kind: Option<u8>) -> &'a [u8] {
        while bytes.first().is_some_and(|kind| Some(*kind) != stop_kind || !self.is_between_messages()) {
            let wanted = if self.body_bytes_left > 0 { self.body_bytes_left } else { HEADER_BYTES - self.header.len() };
            let taken;
            (taken, bytes) = bytes.split_at(wanted.min(bytes.len()));
            match self.body_bytes_left {
                0 => self.header.extend_from_slice(taken),
                _ => self.body_bytes_left -= taken.len(),
            }
            if let Some(&[kind, length @ ..]) = self.header.first_chunk::<HEADER_BYTES>() {
                (self.last_kind, self.body_bytes_left) =
                    (kind, (u32::from_be_bytes(length) as usize).saturating_sub(4));
                self.header.clear();
            }
            self.ends_with_turn = self.is_between_messages() && turn_kinds.contains(&self.last_kind);
            if self.ends_with_turn {
                (self.turns, self.status) = (self.turns + 1, taken[taken.len() - 1]);
            }
        }
        bytes
    }

    fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.body_bytes_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_at_rest_only_between_transactions_however_the_bytes_are_cut() {
        let steps: [(&[u8], &[u8], bool); 6] = [
            (b"", b"Z\0\0\0\x05I", true),
            (b"Q\0\0\0\x0aBEGIN\0", b"C\0\0\0\x0aBEGIN\0Z\0\0\0\x05T", false),
            (b"Q\0\0\0\x08END\0S\0\0\0\x04", b"Z\0\0\0\x05I", false),
            (b"", b"Z\0\0\0\x05I", true),
            (b"H\0\0\0\x04", b"", false),
            (b"S\0\0\0\x04", b"Z\0\0\0\x05IN\0\0\0\x05\0", true),
        ];
        for size in 1..20 {
            let mut talk = Talk::default();
            for (asked, answered, is_at_rest) in steps {
                asked.chunks(size).for_each(|piece| talk.ask(piece));
                answered.chunks(size).for_each(|piece| assert_eq!(talk.answer(piece), piece.len()));
                assert_eq!(talk.is_at_rest(), is_at_rest);
            }
        }
    }

    #[test]
    fn what_follows_the_sign_of_a_move_is_not_for_the_client() {
        let mut talk = Talk::resumed();
        assert!(talk.is_at_rest());
        talk.ask(b"S\0\0\0\x04");
        assert_eq!(talk.answer(b"Z\0"), 2);
        assert_eq!(talk.answer(b"\0\0\x05I\0u\0\0"), 4);
    }
}
