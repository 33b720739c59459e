//! Lists every file under `assets/`, for `src/routes/assets.rs` to embed.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=assets");
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("assets");
    let mut files = Vec::new();
    if root.exists() {
        collect_files(&root, &mut files)?;
    }
    files.sort();

    let mut table = String::from("&[\n");
    for file in &files {
        let name = file
            .strip_prefix(&root)?
            .to_string_lossy()
            .replace('\\', "/");
        table += &format!("({name:?}, include_bytes!({file:?})),\n");
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("assets.rs"),
        table + "]",
    )?)
}

fn collect_files(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            collect_files(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}
