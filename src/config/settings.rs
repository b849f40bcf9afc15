//! From the parameters' values to what the generator needs.
//!
//! A value that nobody knows is an error, never a default: a guessed layout could
//! spoil the mark for good.

use std::ffi::CStr;

use snowflake_arith::genes::gene;
use snowflake_arith::ids::{
    Kind, Lineage, Minter, NamedLayout, OnClockBehind, Policy, Values, Workers,
};
use snowflake_arith::layouts::{Layout, layout_text};

use super::parameters::{
    Behind, FAILOVER_MARGIN, GENE_WORKER_BITS, LAYOUT_NAME, MAX_CLOCK_DRIFT, MAX_LEAD, MAX_WAIT,
    Number, ON_CLOCK_BEHIND, ON_COPY, OnCopy, WORKER_COUNT, WORKER_ID,
};
use crate::errors::{Error, Result};

#[derive(Clone, Copy, Default)]
pub struct Settings(pub Values);

impl Settings {
    #[inline]
    pub fn integer(&self, parameter: &Number) -> Result<i64> {
        known(self.0.number(parameter.slot), parameter.name)
    }

    pub fn layout(&self, kind: Kind) -> Result<Layout> {
        match kind {
            Kind::Plain => known(self.0.layout(), LAYOUT_NAME).map(|named| named.layout),
            Kind::Gene => Ok(gene::layout(self.integer(&GENE_WORKER_BITS)? as u32)),
        }
    }

    pub fn layout_text(&self) -> Option<&str> {
        self.0.layout().map(NamedLayout::text)
    }

    pub fn workers(&self) -> Result<Workers> {
        Ok(Workers { first: self.integer(&WORKER_ID)?, count: self.integer(&WORKER_COUNT)? })
    }

    pub fn minter(&self, kind: Kind, lineage: &Lineage) -> Result<Minter> {
        if let (Kind::Plain, Some(text)) = (kind, self.layout_text()) {
            Error::refuse(layout_text::parse(text)?.1)?;
        }
        Ok(Minter::new(kind, self.layout(kind)?, self.workers()?, lineage)?)
    }

    pub fn refuses_copies(&self) -> Result<bool> {
        Ok(self.integer(&ON_COPY)? != OnCopy::Warn as i64)
    }

    #[inline]
    pub fn max_drift_ms(&self) -> Result<i64> {
        Ok(self.integer(&MAX_CLOCK_DRIFT)? * 1000)
    }

    pub fn policy(&self) -> Result<Policy> {
        Ok(Policy {
            max_lead_ms: self.integer(&MAX_LEAD)?,
            on_clock_behind: match self.integer(&ON_CLOCK_BEHIND)? {
                number if number == Behind::Continue as i64 => OnClockBehind::Continue,
                number if number == Behind::Wait as i64 => OnClockBehind::Wait,
                _ => OnClockBehind::Error,
            },
            max_wait_ms: self.integer(&MAX_WAIT)?,
            max_drift_ms: self.max_drift_ms()?,
            failover_margin_ms: self.integer(&FAILOVER_MARGIN)?,
        })
    }
}

#[inline]
fn known<T>(value: Option<T>, parameter: &CStr) -> Result<T> {
    value.ok_or_else(|| Error::unknown_setting(parameter))
}
