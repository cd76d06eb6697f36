//! An item's first word, and the extra words after it.

use floodwall_policies::expiry::Terms;

use crate::limits::{MAX_TAGS, MAX_TENANTS};

/// An item's first word.
///
/// ```text
///               63   46 45       30 29     13 12  10    9       8      7    3     2      1        0
/// small bytes  | owner | value len | key len | spare | timed | absent | extras | spare | 0      | 0       |
/// large bytes  |     value len     | key len | spare | timed | absent | extras | spare | 0      | counted |
/// object       |         heap bytes          | spare | timed | absent | extras | spare | object | counted |
/// ```
///
/// `extras` counts the words between the header and the key: a lifetime if the item is `timed`, and
/// then, if it has tags, the time of its birth and their hashes. An `absent` item records that the
/// origin has no such key. Compaction finds a small item's slot through its `owner`, the tenant's id.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Header(u64);

const _: () = assert!(size_of::<Header>() == 8 && MAX_TENANTS <= 1 << 18 && MAX_EXTRAS < 32);

const MAX_EXTRAS: usize = Terms::MAX_WORDS + 1 + MAX_TAGS;

impl Header {
    const COUNTED: u64 = 1;
    const OBJECT: u64 = 2;
    const EXTRA_BYTES: u64 = 31 << 3;
    const ABSENT: u64 = 1 << 8;
    const TIMED: u64 = 1 << 9;
    const FORM: u64 = Self::EXTRA_BYTES | Self::ABSENT | Self::TIMED;

    #[inline(always)]
    pub(super) fn small(self, owner: usize, key_len: usize, value_len: usize) -> Self {
        Self(self.0 & Self::FORM | (owner as u64) << 46 | (value_len as u64) << 30 | (key_len as u64) << 13)
    }

    #[inline(always)]
    pub(super) fn large(self, key_len: usize, value_len: usize) -> Self {
        Self(self.small(0, key_len, value_len).0 | Self::COUNTED)
    }

    #[inline(always)]
    pub(super) fn object(self, payload: usize) -> Self {
        Self(self.0 & Self::FORM | (payload as u64).min((1 << 51) - 1) << 13 | Self::OBJECT | Self::COUNTED)
    }

    /// Whether it has a value and no extras, so that a read has nothing to check.
    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.0 & Self::FORM == 0
    }

    /// Whether it has a value, and a deadline as its only extra.
    #[inline(always)]
    pub(crate) fn has_deadline_alone(self) -> bool {
        self.0 & Self::FORM == Self::TIMED | 8
    }

    #[inline(always)]
    pub(crate) fn is_absent(self) -> bool {
        self.0 & Self::ABSENT != 0
    }

    #[inline(always)]
    pub(crate) fn is_timed(self) -> bool {
        self.0 & Self::TIMED != 0
    }

    #[inline(always)]
    pub(super) fn is_counted(self) -> bool {
        self.0 & Self::COUNTED != 0
    }

    #[inline(always)]
    pub(super) fn owner(self) -> usize {
        (self.0 >> 46) as usize
    }

    #[inline(always)]
    pub(super) fn key_len(self) -> usize {
        (self.0 >> 13) as usize & 0x1_FFFF
    }

    #[inline(always)]
    pub(super) fn value_len(self) -> usize {
        (self.0 >> 30) as usize & if self.is_counted() { usize::MAX } else { 0xFFFF }
    }

    /// The bytes of an object's key and value, with their heap.
    #[inline(always)]
    pub(super) fn object_payload(self) -> Option<usize> {
        (self.0 & Self::OBJECT != 0).then_some((self.0 >> 13) as usize)
    }

    /// The bytes of the header and the extras.
    #[inline(always)]
    pub(super) fn len(self) -> usize {
        size_of::<Self>() + (self.0 & Self::EXTRA_BYTES) as usize
    }
}

/// The extra words that an item is to be written with.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    /// The part of a header that describes exactly these words.
    header: Header,
    /// The lifetime, and then the birth if there are tags.
    first: [u64; Terms::MAX_WORDS + 1],
    tags: &'a [u64],
}

impl<'a> Extras<'a> {
    pub(crate) const NONE: Self = Self { header: Header(0), first: [0; _], tags: &[] };

    /// At most `MAX_TAGS` tags.
    #[inline]
    pub(crate) fn new(terms: Terms, tags: &'a [u64], absent: bool) -> Self {
        let mut extras = Self::NONE;
        extras.set(terms, tags, absent);
        extras
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, terms: Terms, tags: &'a [u64], absent: bool) {
        assert!(tags.len() <= MAX_TAGS);
        let mut len = 0;
        if terms.is_timed() {
            terms.encode(|word| {
                self.first[len] = word;
                len += 1;
            });
        }
        let flags = u64::from(absent) * Header::ABSENT + u64::from(len > 0) * Header::TIMED;
        let len = len + usize::from(!tags.is_empty()) + tags.len();
        (self.header, self.tags) = (Header(flags | (len as u64) << 3), tags);
    }
}

/// The extras of an item that may have none.
#[derive(Clone, Copy)]
pub(super) struct Form<'a>(pub(super) Option<&'a Extras<'a>>);

impl Form<'_> {
    pub(super) const PLAIN: Self = Self(None);

    #[inline(always)]
    pub(super) fn header(self) -> Header {
        self.0.map_or(Header(0), |extras| extras.header)
    }

    /// Visits each word, with its place.
    #[inline(always)]
    pub(super) fn each_word(self, mut visit: impl FnMut(usize, u64)) {
        match self.0 {
            None => {}
            Some(extras) if extras.header.has_deadline_alone() => visit(0, extras.first[0]),
            Some(Extras { header, first, tags }) => {
                let first = &first[..header.len() / 8 - 1 - tags.len()];
                first.iter().chain(*tags).enumerate().for_each(|(nth, &word)| visit(nth, word));
            }
        }
    }
}
