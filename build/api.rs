//! Generates the startups API.

pub fn compile() -> Result<(), Box<dyn std::error::Error>> {
    Ok(())
}
