//! Builds the console with npm, in Cargo's folder for this crate, and lists the files for `lib.rs`.
//!
//! Without a Node that is new enough, the program gets a page that says so. Any other failure fails the build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCES: [&str; 7] =
    [".npmrc", "index.html", "package.json", "package-lock.json", "src", "tsconfig.json", "vite.config.ts"];
/// What Vite needs.
const OLDEST_NODE: (u32, u32) = (20, 19);

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    println!("cargo::rerun-if-env-changed=TARN_BUILD_CONSOLE");
    let (page, assets) = if env::var("TARN_BUILD_CONSOLE").as_deref() == Ok("no") {
        (fs::canonicalize("embed/absent.html")?, Vec::new())
    } else if has_node() {
        let built = build(&out.join("console"))?;
        (built.join("index.html"), fs::read_dir(built.join("assets"))?.collect::<io::Result<_>>()?)
    } else {
        println!("cargo::warning=the console is left out: it needs Node {}.{} and npm", OLDEST_NODE.0, OLDEST_NODE.1);
        (fs::canonicalize("embed/absent.html")?, Vec::new())
    };
    let entry = |asset: &fs::DirEntry| format!("({:?}, include_bytes!({:?})),", asset.file_name(), asset.path());
    let assets: String = assets.iter().map(entry).collect();
    let code = format!("const PAGE: &str = include_str!({page:?}); const ASSETS: &[(&str, &[u8])] = &[{assets}];");
    fs::write(out.join("files.rs"), code)
}

fn has_node() -> bool {
    let version = |program| {
        let printed = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
        let mut numbers = printed.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    version("node") >= Some(OLDEST_NODE) && version("npm").is_some()
}

fn build(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder.join("src"))?;
    fs::remove_dir_all(folder.join("src"))?;
    run(Command::new("cp").arg("-R").args(SOURCES).arg(folder))?;
    let (lock, installed) = (fs::read("package-lock.json")?, folder.join("installed-lock.json"));
    let npm = |arguments: &[&str]| run(Command::new("npm").args(arguments).current_dir(folder));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(&["ci", "--omit=dev", "--ignore-scripts"])?;
        fs::write(installed, lock)?;
    }
    npm(&["run", "build"])?;
    Ok(folder.join("dist"))
}

fn run(command: &mut Command) -> io::Result<()> {
    // Cargo reads orders from this program's standard output.
    if command.stdout(io::stderr()).status()?.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("{command:?} failed; TARN_BUILD_CONSOLE=no builds Tarn without its console")))
}
