//! The marks of the databases and of the server, and how much of each would survive a failure.

use snowflake_arith::ids::{Boot, Cover, Covers, Mark, ServerMarks};
use snowflake_arith::layouts::Layout;

use crate::{Backend, Without, World};

#[derive(Clone, Default)]
pub struct Page {
    pub buffer: Mark,
    /// The LSN of the record that wrote `buffer`.
    pub lsn: u64,
    /// The records after `flushed`, each with its LSN and whether it was early.
    pub unflushed: Vec<(u64, Mark, bool)>,
    pub flushed: Mark,
    pub shipped: Mark,
}

impl Page {
    pub fn cover(&self) -> Cover {
        Cover { bound: self.buffer.bound, lsn: self.lsn }
    }

    pub fn flush(&mut self, up_to: u64) {
        let count = self.unflushed.partition_point(|record| record.0 <= up_to);
        self.flushed =
            self.unflushed.drain(..count).next_back().map_or(self.flushed, |last| last.1);
    }
}

/// The server's mark, and what shared memory knows of it.
#[derive(Default)]
pub struct MarkFile {
    pub boot: Boot,
    pub written: Vec<u8>,
    pub on_disk: Vec<u8>,
    pub is_resumed: [bool; 2],
    pub flushed: [i64; 2],
}

impl MarkFile {
    pub fn read(&self) -> ServerMarks {
        ServerMarks::from_bytes(&self.written, self.boot).unwrap_or_default()
    }
}

impl World {
    pub fn raise(&mut self, backend: &Backend, id: i64, now_ms: i64, layout: &Layout) -> Covers {
        let kind = backend.kind();
        let mark = Mark {
            bound: Mark::bound_for(id, now_ms, layout),
            stamp: Some(self.stamp),
            reached_ms: Some(self.generator.reached_ms(kind)),
        };
        let (mut marks, file) = (self.mark_file.read(), &mut self.mark_file);
        let to_flush = marks.raise(kind, layout, mark, file.flushed[kind as usize]);
        file.written = marks.to_bytes(file.boot);
        if let Some(far) = to_flush.filter(|_| self.without != Without::FarBound) {
            (file.on_disk, file.flushed[kind as usize]) = (file.written.clone(), far);
        }

        let page = &mut self.pages[backend.database][kind as usize];
        let (before, was_own) = (page.cover(), page.buffer.is_own(self.stamp));
        if !page.buffer.wants_raising(id, now_ms, layout, self.stamp) {
            return if was_own { self.history.up_to(before) } else { Covers::only(before) };
        }
        self.lsn += 1;
        (page.buffer, page.lsn) = (mark, self.lsn);
        page.unflushed.push((self.lsn, page.buffer, id <= before.bound));
        if was_own { self.history.record(before, page.cover()) } else { Covers::only(page.cover()) }
    }

    pub fn flush_in_background(&mut self) {
        self.pages.as_flattened_mut().iter_mut().for_each(|page| page.flush(u64::MAX));
    }

    pub fn ship(&mut self) {
        self.pages.as_flattened_mut().iter_mut().for_each(|page| page.shipped = page.flushed);
    }
}
