//! zstd, with no more effort than the data repays.

use std::cell::RefCell;
use std::mem::take;

use datapump_model::Result;
use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, compress_bound};

use crate::budget::{KB, MB};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Effort {
    /// Hardly more than a copy, for bytes that look random.
    Store,
    /// Huffman codes with next to no search for repeats, for text such as hexadecimal.
    Entropy,
    /// A quick search for repeats with no Huffman codes.
    Repeats,
    #[default]
    Full,
}

thread_local! {
    /// Setting up a context costs more than compressing a small page, so all columns share these.
    static CONTEXTS: RefCell<[Option<Compressor<'static>>; 4]> = RefCell::default();
/// Has room for the worst case, so that what is kept need not.
static OUTPUT: RefCell<Vec<u8>> = RefCell::default();
}

impl Effort {
    pub fn compress(self, bytes: &[u8]) -> Result<Vec<u8>> {
        CONTEXTS.with_borrow_mut(|contexts| {
            let context = match &mut contexts[self as usize] {
                Some(context) => context,
                none => none.insert(self.context()?),
            };
            OUTPUT.with_borrow_mut(|output| {
                output.reserve(compress_bound(bytes.len()));
                context.compress_to_buffer(bytes, output)?;
                let compressed = if output.len() > MB { take(output) } else { output.clone() };
                output.clear();
                output.shrink_to(MB);
                Ok(compressed)
            })
        })
    }

    fn context(self) -> Result<Compressor<'static>> {
        let mut context = Compressor::new(match self {
            Self::Store => -200,
            Self::Repeats => -1,
            Self::Entropy | Self::Full => 1,
        })?;
        if matches!(self, Self::Store | Self::Entropy) {
            context.set_parameter(CParameter::HashLog(6))?;
            context.set_parameter(CParameter::MinMatch(7))?;
        }
        Ok(context)
    }
}

/// Compresses the pages of one column. Now and then a page gets full effort, and shows what the
/// next ones are worth.
#[derive(Default)]
pub(crate) struct PageCompressor {
    effort: Effort,
    pages_until_trial: u8,
}

impl PageCompressor {
    const SAMPLE_BYTES: usize = 4 * KB;
    const PAGES_PER_TRIAL: u8 = 24;
    /// A cheaper effort is taken when its output is at most this many times larger.
    const TOLERANCE: f64 = 1.12;

    pub fn compress(&mut self, page: &[u8], is_text: bool) -> Result<Vec<u8>> {
        let is_small = page.len() < 2 * Self::SAMPLE_BYTES;
        if is_small && !is_text {
            // Building Huffman codes for so few numbers takes longer than all the rest.
            return Effort::Repeats.compress(page);
        }
        if self.pages_until_trial > 0 {
            self.pages_until_trial -= 1;
            return self.effort.compress(page);
        }
        let compressed = Effort::Full.compress(page)?;
        if !is_small {
            let tolerated = Self::TOLERANCE * compressed.len() as f64 / page.len() as f64;
            let sample = &page[page.len() - Self::SAMPLE_BYTES..];
            self.effort = if tolerated >= 1.0 {
                Effort::Store
            } else if Effort::Entropy.compress(sample)?.len() as f64 <= tolerated * sample.len() as f64 {
                Effort::Entropy
            } else {
                Effort::Full
            };
            self.pages_until_trial = Self::PAGES_PER_TRIAL;
        }
        Ok(compressed)
    }
}
