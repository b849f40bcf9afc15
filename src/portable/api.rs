//! The portable edition's file, and layouts in the words that it reads.

use pgrx::{IntoDatum, pg_extern};
use snowflake_arith::layouts::{Layout, layout_text};

use crate::errors::OrRaise;
use crate::pg::datum::call::Call;
use crate::pg::datum::{RowDatum, Text};

#[pg_extern(sql = false)]
fn portable_script() -> &'static str {
    include_str!("../../sql/snowflake_portable.sql")
}

#[pg_extern(sql = false)]
fn portable_layout(layout: Text, call: Call) -> RowDatum {
    let layout = layout.utf8().parse::<Layout>().ok();
    let shift = layout.map(|layout| layout.time.shift as i32);
    call.row([layout.as_ref().map(layout_text::plainest).into_datum(), shift.into_datum()])
        .or_raise()
}
