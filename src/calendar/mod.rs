//! Calendar partitions are written in SQL, in sql/calendar/. This is what SQL can't do.

mod api;
