//! Moves are written in SQL, in sql/moves/. This is what SQL can't do.

mod api;
