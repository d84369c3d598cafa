//! A proxy in front of PostgreSQL that has the limits of RDS Proxy, and that a test can freeze.

use tidings_testbed::Database;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

/// What a cancel request has where a start-up message has the protocol's version.
const CANCEL_REQUEST_CODE: u32 = 80_877_102;

/// It refuses the start-up parameter `options`, and drops cancel requests.
pub struct LimitedProxy {
    pub url: String,
    frozen: CancellationToken,
}

impl LimitedProxy {
    /// The proxy refuses `options` with the SQLSTATE `refusal`, or with none by hanging up.
    pub async fn start(database: &Database, refusal: Option<&'static str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let name = &database.name;
        let proxy = Self {
            url: format!("postgres://postgres@{address}/{name}?sslmode=disable"),
            frozen: CancellationToken::new(),
        };

        let port = database.port;
        let frozen = proxy.frozen.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let frozen = frozen.clone();
                tokio::spawn(async move {
                    let relay = relay(&mut client, port, refusal);
                    if frozen.run_until_cancelled(relay).await.is_none() {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        proxy
    }

    /// From now on, the proxy keeps every client connected and answers none.
    pub fn freeze(&self) {
        self.frozen.cancel();
    }
}

async fn relay(client: &mut TcpStream, port: u16, refusal: Option<&str>) -> io::Result<()> {
    // A message's length counts its own four bytes.
    let length = client.read_u32().await?;
    let mut startup = vec![0; length as usize - 4];
    client.read_exact(&mut startup).await?;

    if startup.starts_with(&CANCEL_REQUEST_CODE.to_be_bytes()) {
        return Ok(());
    }
    if String::from_utf8_lossy(&startup).contains("\0options\0") {
        if let Some(code) = refusal {
            let fields = format!("SFATAL\0C{code}\0Moptions are not supported\0\0");
            client.write_u8(b'E').await?;
            client.write_u32(fields.len() as u32 + 4).await?;
            client.write_all(fields.as_bytes()).await?;
        }
        return Ok(());
    }

    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    server.write_u32(length).await?;
    server.write_all(&startup).await?;
    io::copy_bidirectional(client, &mut server).await?;
    Ok(())
}
