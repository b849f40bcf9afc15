//! Mistakes in the use of `gene_default()` and `gene_assign()`.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode as Code;

use crate::errors::{Error, NOT_READY, named};

impl Error {
    const TRIGGER_HINT: &str = "Declare it as BEFORE INSERT ... FOR EACH ROW EXECUTE FUNCTION \
                                gene_assign(), or name a bigint ID and an integer key as in \
                                gene_assign(id_column, key_column).";
    const CHECK_HINT: &str = "Add CHECK (gene_matches(id_column, key)), where the key is another \
                              column, gene_hash(column) or gene_shard(column). For a gene column, \
                              add CHECK (gene = gene_key_shard(key)).";

    pub fn trigger_misuse() -> Self {
        let code = Code::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED;
        let message =
            "gene_assign() must be a row trigger before INSERT that names two columns or none";
        Error::new(code, message).hint(Self::TRIGGER_HINT)
    }

    pub fn unknown_column(name: &CStr) -> Self {
        let message = format!("column {} of gene_assign() does not exist", named(name.to_bytes()));
        Error::new(Code::ERRCODE_UNDEFINED_COLUMN, message).hint(Self::TRIGGER_HINT)
    }

    pub fn column_type(name: &CStr) -> Self {
        let message = format!("column {} has the wrong type for a gene", named(name.to_bytes()));
        Error::new(Code::ERRCODE_DATATYPE_MISMATCH, message).hint(Self::TRIGGER_HINT)
    }

    pub fn id_is_partition_key(name: &CStr) -> Self {
        let message =
            format!("gene_assign() cannot fill the partition key {}", named(name.to_bytes()));
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("A row's partition is chosen before its triggers run.")
            .hint("Give the column DEFAULT gene_default() instead, or call gene_next(key) in the INSERT.")
    }

    pub fn null_key(name: &CStr) -> Self {
        let message = format!("null value in column {} has no gene", named(name.to_bytes()));
        Error::new(Code::ERRCODE_NOT_NULL_VIOLATION, message).hint(
            "Give the row a key, or an ID. If a trigger sets the key, make the ID with a \
             gene_assign() trigger that fires after it.",
        )
    }

    pub fn no_gene_check(id: &CStr) -> Self {
        let message =
            format!("no CHECK says whose gene the column {} carries", named(id.to_bytes()));
        Error::new(NOT_READY, message)
            .detail("The column must be the first argument of gene_matches, with only AND and OR around that call.")
            .hint(Self::CHECK_HINT)
    }

    pub fn unusable_key(id: &CStr) -> Self {
        let message = format!("the CHECK of column {} has an unusable key", named(id.to_bytes()));
        Error::new(NOT_READY, message).hint(Self::CHECK_HINT)
    }

    pub fn generated_key(key: &CStr) -> Self {
        let message = format!("the key {} is a generated column", named(key.to_bytes()));
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("A generated column is computed after the ID has been made.")
            .hint("In the CHECK, use the column that it is made from, or gene_hash of that column.")
    }

    pub fn volatile_key(key: &CStr) -> Self {
        let message =
            format!("gene_default() cannot use the volatile key {}", named(key.to_bytes()));
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("Here the key would be evaluated twice, and might differ.")
            .hint(
                "Compute the key in the SELECT of an INSERT. If its function gives one result \
                 within a statement, declare it STABLE.",
            )
    }

    pub fn ambiguous_key(first: &CStr, second: &CStr) -> Self {
        let (first, second) = (named(first.to_bytes()), named(second.to_bytes()));
        let message =
            format!("it is ambiguous whether the new ID takes the gene of {first} or of {second}");
        Error::new(Code::ERRCODE_AMBIGUOUS_COLUMN, message)
            .detail("The CHECK decides that by a value that is generated or volatile, or by the whole row.")
            .hint("Call gene_next(key) in the INSERT, or compute that value in its SELECT.")
    }

    pub fn default_in_rule() -> Self {
        Error::new(
            Code::ERRCODE_FEATURE_NOT_SUPPORTED,
            "a rule cannot read an ID that gene_default() makes",
        )
        .detail("A rule evaluates the default again, and so would get another ID than the row has.")
        .hint("Use an AFTER INSERT trigger instead of the rule.")
    }

    pub fn default_in_copy() -> Self {
        Error::new(
            Code::ERRCODE_FEATURE_NOT_SUPPORTED,
            "gene_default() cannot fill a column for COPY",
        )
        .detail("COPY evaluates a default without the planner, which supplies the key.")
        .hint(
            "COPY into a temporary table, and INSERT ... SELECT from it. For an ID that the \
                 table is not partitioned by, you can instead replace the default by the trigger \
                 gene_assign().",
        )
    }

    pub fn default_without_preloading() -> Self {
        Error::new(NOT_READY, "gene_default() needs the library to be preloaded under Citus").hint(
            "Set shared_preload_libraries = 'citus, snowflake_ext' on each node, and restart it.",
        )
    }

    pub fn default_misuse() -> Self {
        let message = "gene_default() works only as a column's DEFAULT, in INSERT and MERGE";
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("It takes its key from the row that is being inserted.")
            .hint("Anywhere else, call gene_next(key). If a rule reads the new ID, use an AFTER INSERT trigger instead.")
    }

    pub fn no_id_to_assign() -> Self {
        Error::new(NOT_READY, "no CHECK says which column gene_assign() should fill")
            .hint(Self::CHECK_HINT)
    }

    pub fn many_ids_to_assign() -> Self {
        let message = "the CHECK constraints give gene_assign() more than one column to fill";
        Error::new(Code::ERRCODE_AMBIGUOUS_COLUMN, message).hint(Self::TRIGGER_HINT)
    }
}
