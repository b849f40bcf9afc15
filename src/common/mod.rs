//! What the SQL of several features needs, and can't do by itself. See sql/common/.

mod api;
