//! Sealed IDs: text that tells nothing of its ID, and that can't be made without the key.
//!
//! An ID fills half of one AES block, and a tag from the prefix fills the rest. The cipher is a
//! permutation of blocks, so no two IDs share a text. Any other text decrypts to noise, which has
//! the right tag once in 2^64. The format is stored in users' URLs, and must never change.

use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes::{Aes128Dec, Aes128Enc, Aes256Dec, Aes256Enc, Block};
use sha2::{Digest, Sha256};

use crate::error::Invalid;
use crate::text::codec;

pub const MAX_PREFIX_LEN: usize = 63;

#[derive(Clone, Copy)]
enum Key<'a> {
    Short(&'a [u8; 16]),
    Long(&'a [u8; 32]),
}

/// A key and a prefix that are fit for use.
pub struct Seal<'a> {
    key: Key<'a>,
    prefix: &'a [u8],
    tag: u64,
}

impl<'a> Seal<'a> {
    /// No error holds either argument, since they may have been given in the wrong order.
    pub fn new(key: &'a [u8], prefix: &'a [u8]) -> Result<Self, Invalid> {
        let key = (key.try_into().map(Key::Short))
            .or(key.try_into().map(Key::Long))
            .map_err(|_| Invalid::KeyLength(key.len()))?;
        if prefix.len() > MAX_PREFIX_LEN || !prefix.iter().all(|c| matches!(c, b'a'..=b'z' | b'_'))
        {
            return Err(Invalid::SealPrefix);
        }
        let tag = u64::from_be_bytes(Sha256::digest(prefix).as_chunks().0[0]);
        Ok(Seal { key, prefix, tag })
    }

    pub fn seal(&self, id: i64) -> String {
        let mut block = Block::from(((id as u128) << 64 | u128::from(self.tag)).to_be_bytes());
        match self.key {
            Key::Short(key) => Aes128Enc::new(key.into()).encrypt_block(&mut block),
            Key::Long(key) => Aes256Enc::new(key.into()).encrypt_block(&mut block),
        }
        let digits = codec::encode_wide(u128::from_be_bytes(block.0));
        let text = [self.prefix, self.joint().as_bytes(), &digits].concat();
        String::from_utf8_lossy(&text).to_ascii_lowercase()
    }

    /// `None` unless the text is one that `seal` gives, as a person might type that.
    pub fn unseal(&self, text: &str) -> Option<i64> {
        let (prefix, rest) = codec::unpad(text, "").ok()?.split_at_checked(self.prefix.len())?;
        let digits = rest.strip_prefix(self.joint())?;
        prefix.as_bytes().eq_ignore_ascii_case(self.prefix).then_some(())?;
        let mut block = Block::from(codec::decode_wide(digits)?.to_be_bytes());
        match self.key {
            Key::Short(key) => Aes128Dec::new(key.into()).decrypt_block(&mut block),
            Key::Long(key) => Aes256Dec::new(key.into()).decrypt_block(&mut block),
        }
        let plain = u128::from_be_bytes(block.0);
        (plain as u64 == self.tag).then_some((plain >> 64) as i64)
    }

    /// What comes between the prefix and the digits.
    fn joint(&self) -> &'static str {
        if self.prefix.is_empty() { "" } else { "_" }
    }
}
