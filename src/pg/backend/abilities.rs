//! What our SQL needs to know of the version of PostgreSQL.

/// A role's membership may lack the right to SET ROLE.
pub const HAS_SET_OPTION: bool = !cfg!(feature = "before_16");

/// Partitions share their parent's identity, and lose it with it.
pub const SHARES_IDENTITY: bool = !cfg!(feature = "before_17");

/// A partitioned table's foreign key may be NOT VALID.
pub const POSTPONES_PARTITIONED_KEYS: bool = !cfg!(feature = "before_18");
