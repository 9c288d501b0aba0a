//! The Mersenne Twister MT19937, which makes its words a block at a time.

use crate::dispatch;
use crate::simd::Level;

const WORDS: usize = 624;
const SHIFT: usize = 397;

/// Byte offsets in a saved state. Words take eight bytes each; the gaps are unused, and zero.
const SEED_AT: usize = 0;
const LEFT_AT: usize = 8;
const SEEDED_AT: usize = 12;
const NEXT_AT: usize = 16;
const WORDS_AT: usize = 24;
const SPARE_AT: usize = 5024;
const HAS_SPARE_AT: usize = 5040;

/// The state of a stream of random numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    seed: u64,
    state: [u32; WORDS],
    /// The unused words are `state[next..end]`.
    next: usize,
    end: usize,
    /// Normal numbers come in pairs; this is the second of the last pair.
    pub(super) spare_normal: Option<f64>,
}

impl Engine {
    /// The length of a saved state.
    pub const STATE_BYTES: usize = 5056;

    /// Only the low 32 bits of `seed` shape the stream.
    pub fn new(seed: u64) -> Engine {
        let mut state = [seed as u32; WORDS];
        for i in 1..WORDS {
            state[i] =
                (state[i - 1] ^ (state[i - 1] >> 30)).wrapping_mul(1_812_433_253).wrapping_add(i as u32);
        }
        Engine { seed, state, next: 0, end: 0, spare_normal: None }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The state, laid out as by `torch.get_rng_state`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; Self::STATE_BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(SEED_AT, &self.seed.to_le_bytes());
        put(LEFT_AT, &((self.end - self.next + 1) as u32).to_le_bytes());
        put(SEEDED_AT, &[1]);
        put(NEXT_AT, &(self.next as u64).to_le_bytes());
        for (i, word) in self.state.iter().enumerate() {
            put(WORDS_AT + 8 * i, &word.to_le_bytes());
        }
        if let Some(spare) = self.spare_normal {
            put(SPARE_AT, &spare.to_le_bytes());
            put(HAS_SPARE_AT, &[1]);
        }
        bytes
    }

    /// Reads what [`Engine::to_bytes`] or PyTorch wrote; `None` if it is not a valid state.
    pub fn from_bytes(bytes: &[u8]) -> Option<Engine> {
        let bytes: &[u8; Self::STATE_BYTES] = bytes.try_into().ok()?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let long = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let next = usize::try_from(long(NEXT_AT)).ok()?;
        let end = next.checked_add(word(LEFT_AT).checked_sub(1)? as usize)?;
        (word(SEEDED_AT) != 0 && end <= WORDS).then(|| Engine {
            seed: long(SEED_AT),
            state: std::array::from_fn(|i| word(WORDS_AT + 8 * i)),
            next,
            end,
            spare_normal: (word(HAS_SPARE_AT) != 0).then(|| f64::from_bits(long(SPARE_AT))),
        })
    }

    #[inline]
    pub fn next_u32(&mut self) -> u32 {
        if self.next == self.end {
            self.twist(Level::current());
        }
        self.next += 1;
        temper(self.state[self.next - 1])
    }

    /// Two words, the high one first.
    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        u64::from(self.next_u32()) << 32 | u64::from(self.next_u32())
    }

    /// The next words of the stream.
    pub fn fill(&mut self, level: Level, mut words: &mut [u32]) {
        while !words.is_empty() {
            if self.next == self.end {
                self.twist(level);
            }
            let (now, later) = words.split_at_mut(words.len().min(self.end - self.next));
            let unused = &self.state[self.next..];
            dispatch!(level, _ => for (word, &raw) in now.iter_mut().zip(unused) {
                *word = temper(raw);
            });
            self.next += now.len();
            words = later;
        }
    }

    /// Each word depends only on words at least 227 places back, so both loops vectorise.
    fn twist(&mut self, level: Level) {
        crate::interrupt::poll();
        let state = &mut self.state;
        dispatch!(level, _ => {
            for i in 0..WORDS - SHIFT {
                state[i] = state[i + SHIFT] ^ mix(state[i], state[i + 1]);
            }
            for i in WORDS - SHIFT..WORDS - 1 {
                state[i] = state[i + SHIFT - WORDS] ^ mix(state[i], state[i + 1]);
            }
        });
        state[WORDS - 1] = state[SHIFT - 1] ^ mix(state[WORDS - 1], state[0]);
        (self.next, self.end) = (0, WORDS);
    }
}

#[inline(always)]
fn mix(upper: u32, lower: u32) -> u32 {
    ((upper & 0x8000_0000 | lower & 0x7fff_ffff) >> 1) ^ ((lower & 1).wrapping_neg() & 0x9908_b0df)
}

#[inline(always)]
fn temper(mut word: u32) -> u32 {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c_5680;
    word ^= (word << 15) & 0xefc6_0000;
    word ^ (word >> 18)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_level_gives_the_word_that_the_cpp_standard_requires() {
        for level in Level::available() {
            let mut words = vec![0; 10_000];
            let mut engine = Engine::new(5489);
            words.chunks_mut(777).for_each(|words| engine.fill(level, words));
            assert_eq!(words[9999], 4_123_659_995);
            let mut engine = Engine::new(5489);
            assert!(words.iter().all(|&word| word == engine.next_u32()));
        }
    }

    #[test]
    fn a_saved_state_resumes_and_a_damaged_one_is_refused() {
        let mut engine = Engine::new(1 << 40 | 5);
        for spare in [None, Some(0.25)].into_iter().cycle().take(700) {
            assert_eq!(Engine::from_bytes(&engine.to_bytes()).as_ref(), Some(&engine));
            engine.next_u32();
            engine.spare_normal = spare;
        }
        assert!(Engine::from_bytes(&engine.to_bytes()[1..]).is_none());
        for (at, value) in
            [(LEFT_AT, 0u32), (LEFT_AT, 624), (SEEDED_AT, 0), (NEXT_AT, 625), (NEXT_AT + 4, !0)]
        {
            let mut bytes = engine.to_bytes();
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
            assert!(Engine::from_bytes(&bytes).is_none(), "{value} at {at}");
        }
    }
}
