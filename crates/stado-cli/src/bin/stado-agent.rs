//! The agent alone, which rented machines and registered hosts download. It takes the same
//! arguments as `stado agent --enrolled`, but omits the vendors, the database and the servers.

#[path = "../allocator.rs"]
mod allocator;
#[path = "../logging.rs"]
mod logging;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use stado_agent::Route;

fn main() -> ExitCode {
    allocator::tune();
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[OsString]) -> Result<()> {
    match arguments {
        [flag] if flag == "--version" => {
            println!("{}", stado_protocol::link::agent_version());
            Ok(())
        }
        [command, flag, folder] if command == "agent" && flag == "--enrolled" => {
            serve(Path::new(folder))
        }
        _ => bail!("Stado starts this program on the machines that run jobs; run `stado` instead"),
    }
}

fn serve(folder: &Path) -> Result<()> {
    logging::start(false);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(stado_agent::run(std::path::absolute(folder)?, Route::Enrolled));
    runtime.shutdown_background();
    Ok(result?)
}
