//! Gives `cargo pgrx install` the script that `make install` installs.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=sql");
    println!("cargo::rerun-if-changed=snowflake_ext.control");
    let output = Command::new("sh").arg("sql/assemble").output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let script = String::from_utf8(output.stdout)?;
    let item = format!(r#"pgrx::extension_sql!({script:?}, name = "snowflake_ext");"#);
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("script.rs"), item)?)
}
