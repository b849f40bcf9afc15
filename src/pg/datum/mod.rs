//! SQL values for which pgrx's types won't do. Mostly those would panic on valid
//! input: text in a database that is not UTF-8, or times at the ends of their range.

pub mod call;
pub mod instants;
pub mod outcome;

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;

use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::datum::Datum as Returned;
use pgrx::nullable::Nullable;
use pgrx::pg_sys::{self, Datum};
use pgrx::{FromDatum, IntoDatum, PgSqlErrorCode, PgTryBuilder, impl_sql_translatable};

use crate::errors::{Error, OrRaise, Result};

/// Lets a `#[pg_extern]` function take `$type`, made by `$from` from a `$raw`.
macro_rules! argument {
    ($type:ty, $raw:ty, $from:expr) => {
        // SAFETY: the install script declares such arguments with the SQL type
        // that `$type` stands for, whose datum is laid out as a `$raw`.
        unsafe impl<'a> ArgAbi<'a> for $type {
            unsafe fn unbox_arg_unchecked(arg: Arg<'_, 'a>) -> Self {
                // SAFETY: the caller's promise, passed on.
                $from(unsafe { <$raw>::unbox_arg_unchecked(arg) })
            }

            unsafe fn unbox_nullable_arg(arg: Arg<'_, 'a>) -> Nullable<Self> {
                // SAFETY: the caller's promise, passed on.
                unsafe { <$raw>::unbox_nullable_arg(arg) }.into_option().map($from).into()
            }
        }
    };
}

pub(super) use argument;

/// Lets a `#[pg_extern]` function return `$type`, which has `IntoDatum`.
macro_rules! result {
    ($type:ty, $sql_type:expr, $into:expr) => {
        impl IntoDatum for $type {
            fn into_datum(self) -> Option<Datum> {
                $into(self)
            }

            fn type_oid() -> pg_sys::Oid {
                $sql_type
            }
        }

        // SAFETY: the install script declares such results as `$sql_type`.
        unsafe impl BoxRet for $type {
            unsafe fn box_into<'a>(self, fcinfo: &mut FcInfo<'a>) -> Returned<'a> {
                match self.into_datum() {
                    // SAFETY: the datum is by value, or in the caller's context.
                    Some(datum) => unsafe { fcinfo.return_raw_datum(datum) },
                    None => fcinfo.return_null(),
                }
            }
        }
    };
}

/// A `text`, in the database's encoding.
#[derive(Clone, Copy)]
pub struct Text<'a>(pub(super) &'a [u8]);

impl_sql_translatable!(Text<'_>, "text");
argument!(Text<'a>, &'a [u8], Text);
result!(Text<'_>, pg_sys::TEXTOID, |text: Text| text.0.into_datum());

impl<'a> Text<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The text in UTF-8, so that hashes agree between databases.
    pub fn utf8(self) -> &'a str {
        let source = self.0.as_ptr().cast();
        let bytes = match self.0.is_ascii() {
            true => self.0,
            // SAFETY: the function checks or converts that many bytes, and
            // returns its argument or a C string that outlives the call.
            false => unsafe {
                let utf8 = pg_sys::pg_enc::PG_UTF8 as i32;
                match pg_sys::pg_server_to_any(source, self.0.len() as i32, utf8).cast_const() {
                    same if same == source => self.0,
                    converted => CStr::from_ptr(converted).to_bytes(),
                }
            },
        };
        str::from_utf8(bytes).map_err(|_| Error::not_utf8()).or_raise()
    }

    /// The same, or `None` for text that has no form in UTF-8.
    pub fn try_utf8(self) -> Option<&'a str> {
        PgTryBuilder::new(|| Some(self.utf8()))
            .catch_when(PgSqlErrorCode::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE, |_| None)
            .catch_when(PgSqlErrorCode::ERRCODE_UNTRANSLATABLE_CHARACTER, |_| None)
            .execute()
    }

    /// This text, which must be short, with ASCII text after it, which every
    /// encoding spells alike.
    pub fn followed_by(self, ascii: &str) -> OwnedText {
        OwnedText([self.0, ascii.as_bytes()].concat())
    }
}

/// A `text` result, in the database's encoding.
#[derive(Clone)]
pub struct OwnedText(pub(super) Vec<u8>);

impl_sql_translatable!(OwnedText, "text");
result!(OwnedText, pg_sys::TEXTOID, |text: OwnedText| text.0.into_datum());

/// A `text[]` or an `integer[]`, as the bytes of its datum.
#[derive(Clone, Copy)]
pub struct Array<'a>(&'a [u8]);

impl_sql_translatable!(Array<'_>, "anyarray");
argument!(Array<'a>, &'a [u8], Array);

impl<'a> Array<'a> {
    /// Equal for equal arrays.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The fields after the length word of `ArrayType`: the number of
    /// dimensions, the offset of the data, the element type, the first length.
    fn header(self, field: usize) -> u32 {
        self.0.as_chunks().0.get(field).map_or(0, |&word| u32::from_ne_bytes(word))
    }

    /// The length, or `None` if there is more than one dimension.
    pub fn len(self) -> Option<usize> {
        (self.header(0) <= 1).then(|| self.header(3) as usize)
    }

    /// Where in `bytes` each element lies; `None` if one is null. The caller must
    /// have checked the length.
    pub fn text_spans(self) -> Option<Vec<Range<usize>>> {
        let copy = self.copy(pg_sys::TEXTOID)?;
        // SAFETY: the copy is a plain array. Its elements are varlenas that are not
        // toasted, so their bytes lie within it, after its length word.
        unsafe {
            let span = |datum: Option<Datum>| {
                let text = <&[u8]>::from_datum(datum?, false)?;
                let start = text.as_ptr().addr() - copy.addr() - pg_sys::VARHDRSZ;
                Some(start..start + text.len())
            };
            array_elements(copy).map(span).collect()
        }
    }

    /// The element at one of the `text_spans` of this array, or of an equal one.
    pub fn text(self, span: &Range<usize>) -> Text<'a> {
        Text(&self.0[span.clone()])
    }

    /// `None` if an element is null. The caller must have checked the length.
    pub fn integers(self) -> Option<Vec<i32>> {
        // SAFETY: the copy is a plain array.
        let elements = unsafe { array_elements(self.copy(pg_sys::INT4OID)?) };
        elements.map(|datum| Some(datum?.value() as i32)).collect()
    }

    /// The argument itself may have a short header, and be unaligned.
    fn copy(self, element_type: pg_sys::Oid) -> Option<*mut pg_sys::ArrayType> {
        assert_eq!(self.header(2), element_type.to_u32());
        Some(self.0.into_datum()?.cast_mut_ptr())
    }
}

/// # Safety
/// `array` is an array that is not toasted. The current memory context outlives
/// the iterator.
pub unsafe fn array_elements(array: *mut pg_sys::ArrayType) -> impl Iterator<Item = Option<Datum>> {
    // SAFETY: the caller's promise.
    unsafe { pgrx::Array::<Datum>::from_datum(array.into(), false) }.into_iter().flatten()
}

/// The value of a `smallint`, `integer` or `bigint` datum.
pub fn integer(datum: Datum, sql_type: pg_sys::Oid) -> Option<i64> {
    match sql_type {
        pg_sys::INT2OID => Some((datum.value() as i16).into()),
        pg_sys::INT4OID => Some((datum.value() as i32).into()),
        pg_sys::INT8OID => Some(datum.value() as i64),
        _ => None,
    }
}

/// A `timestamptz`: microseconds since 2000, or an infinity.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Timestamp(pub i64);

impl_sql_translatable!(Timestamp, "timestamptz");
argument!(Timestamp, i64, Timestamp);
result!(Timestamp, pg_sys::TIMESTAMPTZOID, |at: Timestamp| Some(at.0.into()));

impl Timestamp {
    const UNIX_MS_AT_2000: i64 = 946_684_800_000;
    /// `END_TIMESTAMP`, in the year 294277.
    const END: i64 = 9_223_371_331_200_000_000;
    /// `MIN_TIMESTAMP`, in the year 4714 BC.
    pub const MIN: Timestamp = Timestamp(-211_813_488_000_000_000);
    pub const MAX: Timestamp = Timestamp(Self::END - 1);

    pub fn from_ms(ms: i64) -> Result<Self> {
        let us = (ms - Self::UNIX_MS_AT_2000).checked_mul(1000).filter(|&us| us < Self::END);
        us.map(Timestamp).ok_or_else(Error::time_overflow)
    }

    /// `infinity` for a time past the end of the type.
    pub fn saturating_from_ms(ms: i64) -> Self {
        Self::from_ms(ms).unwrap_or(Timestamp(i64::MAX))
    }

    /// For the times in UUIDs, all of which fit.
    pub fn from_us(us: i64) -> Self {
        Timestamp(us - Self::UNIX_MS_AT_2000 * 1000)
    }

    /// Unix milliseconds, rounded down.
    pub const fn ms(self) -> i64 {
        self.0.div_euclid(1000) + Self::UNIX_MS_AT_2000
    }

    /// How many minutes the session's time zone is ahead of UTC at this time.
    pub fn local_offset_minutes(self) -> i64 {
        let seconds: pg_sys::pg_time_t = self.ms().div_euclid(1000);
        // SAFETY: a session always has a zone. The result is static, or null for a
        // time out of range.
        let local = unsafe { pg_sys::pg_localtime(&seconds, pg_sys::session_timezone).as_ref() };
        local.map_or(0, |local| local.tm_gmtoff / 60)
    }

    pub fn finite_ms(self) -> Result<i64> {
        if matches!(self.0, i64::MIN | i64::MAX) {
            Err(Error::infinite_time())
        } else {
            Ok(self.ms())
        }
    }
}

/// An `interval` of this many milliseconds.
pub struct Milliseconds(pub i64);

impl_sql_translatable!(Milliseconds, "interval");
result!(Milliseconds, pg_sys::INTERVALOID, |ms: Milliseconds| {
    pgrx::datum::Interval::new(0, 0, ms.0.saturating_mul(1000)).ok()?.into_datum()
});

// Declared here because the `pg_sys` version pays for a sigsetjmp. For a small
// size and with MCXT_ALLOC_NO_OOM, it raises no error.
unsafe extern "C" {
    fn palloc_extended(size: usize, flags: c_int) -> *mut c_void;
}

/// A `uuid` result, which is cheaper to return than pgrx's.
pub struct NewUuid(pub [u8; 16]);

impl_sql_translatable!(NewUuid, "uuid");
result!(NewUuid, pg_sys::UUIDOID, |uuid: NewUuid| Some(uuid.stored()));

impl NewUuid {
    #[inline]
    fn stored(self) -> Datum {
        // SAFETY: the memory, if we get any, is ours and has room for the bytes.
        unsafe {
            let place = palloc_extended(self.0.len(), pg_sys::MCXT_ALLOC_NO_OOM as c_int);
            let place = NonNull::new(place).ok_or_else(Error::out_of_memory).or_raise();
            place.cast().write(self.0);
            place.as_ptr().into()
        }
    }
}

/// A datum that is ready to return: a row, or a trigger's tuple.
pub struct RowDatum(pub(super) Datum);

impl_sql_translatable!(RowDatum, "record");
result!(RowDatum, pg_sys::RECORDOID, |built: RowDatum| Some(built.0));
