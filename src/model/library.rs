//! Where ONNX Runtime's library is. Only `ORT_DYLIB_PATH` can name a path relative to the current
//! folder, which may hold anybody's files.

use std::env::{self, consts};
use std::path::PathBuf;

const LOADER_PATH: &str = if cfg!(target_os = "macos") {
    "DYLD_LIBRARY_PATH"
} else {
    "LD_LIBRARY_PATH"
};
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/local/lib", "/usr/lib", "/opt/homebrew/lib"];

pub fn find() -> Result<PathBuf, String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(path) = variable("ORT_DYLIB_PATH") {
        return Ok(path.into());
    }
    let file = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let tools = variable("TRIMTAB_TOOLS").map(|tools| PathBuf::from(tools).join("lib"));
    let beside_program = env::current_exe().ok().map(|path| path.with_file_name(""));
    let loader_path: Vec<_> =
        variable(LOADER_PATH).map_or_else(Vec::new, |list| env::split_paths(&list).collect());

    // Given a bare name, macOS searches the current folder. Linux does so for a relative or empty entry.
    let is_loader_safe =
        cfg!(target_os = "linux") && loader_path.iter().all(|folder| folder.is_absolute());
    let mut folders: Vec<_> = tools.into_iter().chain(beside_program).collect();
    if !is_loader_safe {
        folders.extend(loader_path);
        folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
    }
    let found = folders
        .iter()
        .map(|folder| folder.join(&file))
        .find(|path| path.is_absolute() && path.is_file());
    match found {
        Some(path) => Ok(path),
        None if is_loader_safe => Ok(file.into()),
        None => Err(format!("{file} was not found")),
    }
}
