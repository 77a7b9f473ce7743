//! What the benchmark's three programs share: Baton's protos, and the script that the agent plays.

pub mod script;

/// `baton.v1`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    tonic::include_proto!("baton.v1");
}

/// Whatever stops one of the programs.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a program with one worker for each CPU that it may use, as Baton does.
pub fn run(program: impl Future<Output = Result>) -> Result {
    let mut runtime = match std::thread::available_parallelism()?.get() {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(program)
}

/// Listens on a free loopback port, and prints it.
pub fn listen() -> Result<tokio::net::TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(4096)?;
    println!("{}", listener.local_addr()?.port());
    Ok(listener)
}
