use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::{Credentials, Dialer, Method, Router, RpcError, Stream, Tcp, Tls, Tunnel, accept_tcp, frame};

const SECRET: &str = "sixteen letters!";
const REPEAT: Method<(u8, usize), Vec<u8>> = Method::new("repeat.1");
const WAIT: Method<(), ()> = Method::new("wait.1");
const RELEASE: Method<(), ()> = Method::new("release.1");
const ECHO: Tunnel<String> = Tunnel::new("echo.1");

fn plain(secret: &str) -> Credentials {
    Credentials::new(secret, None).unwrap()
}

fn dialer(credentials: Credentials) -> Dialer {
    Dialer::new(Arc::new(Tcp), credentials, Handle::current())
}

async fn echo((): (), greeting: String, mut stream: Stream) {
    stream.write_all(greeting.as_bytes()).await.unwrap();
    let (mut from, mut to) = tokio::io::split(stream);
    tokio::io::copy(&mut from, &mut to).await.ok();
}

async fn serve(credentials: Credentials) -> String {
    let (listener, mut router) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Router::default());
    let (address, gate) = (listener.local_addr().unwrap().to_string(), Arc::new(Notify::new()));
    router.on(REPEAT, &(), async |(), (byte, count)| vec![byte; count]);
    router.on(WAIT, &gate, async |gate: Arc<Notify>, ()| gate.notified().await);
    router.on(RELEASE, &gate, async |gate: Arc<Notify>, ()| gate.notify_one());
    router.on_tunnel(ECHO, &(), echo);
    tokio::spawn(async move { router.serve(credentials, || accept_tcp(&listener)).await });
    address
}

fn cause(error: RpcError) -> String {
    assert!(matches!(error, RpcError::Unreachable { .. }), "{error:?}");
    error.to_string()
}

#[tokio::test]
async fn calls_share_a_connection_and_pass_each_other() {
    let client = dialer(plain(SECRET)).client(&serve(plain(SECRET)).await);
    let many = (0..=255).map(async |byte| {
        let count = usize::from(byte).pow(2);
        assert_eq!(client.call(REPEAT, &(byte, count)).await, Ok(vec![byte; count]));
    });
    let (waited, released) = tokio::join!(client.call(WAIT, &()), async {
        futures::future::join_all(many).await;
        client.call(RELEASE, &()).await
    });
    assert_eq!((waited, released), (Ok(()), Ok(())));
}

#[tokio::test]
async fn a_call_to_a_peer_that_goes_has_an_unknown_outcome_only_if_it_was_sent_and_gets_no_reply() {
    let frozen = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = dialer(plain(SECRET)).client(&frozen.local_addr().unwrap().to_string());
    let outcome = client.call_until(tokio::task::yield_now(), WAIT, &()).await;
    assert!(cause(outcome.unwrap_err()).ends_with("it has gone"));

    let client = dialer(plain(SECRET)).client(&serve(plain(SECRET)).await);
    client.call(REPEAT, &(0, 0)).await.unwrap();
    let gone = Notify::new();
    let (answered, ()) = tokio::join!(biased; client.call_until(gone.notified(), WAIT, &()), async {
        gone.notify_one();
        client.call(RELEASE, &()).await.unwrap();
    });
    assert_eq!(answered, Ok(()));
    let unanswered = client.call_until(tokio::task::yield_now(), WAIT, &()).await;
    assert!(matches!(unanswered, Err(RpcError::Lost { .. })), "{unanswered:?}");
}

#[tokio::test]
async fn a_call_that_times_out_has_an_unknown_outcome_and_the_next_one_works() {
    let client = dialer(plain(SECRET)).client(&serve(plain(SECRET)).await);
    client.call(REPEAT, &(0, 0)).await.unwrap();
    let outcome = client.call_within(Duration::from_millis(20), WAIT, &()).await;
    assert!(matches!(outcome, Err(RpcError::Lost { .. })), "{outcome:?}");
    assert_eq!(client.call(REPEAT, &(7, 1)).await, Ok(vec![7]));
}

#[tokio::test]
async fn callers_share_an_attempt_to_connect_and_later_ones_try_again() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = dialer(plain(SECRET)).client(&listener.local_addr().unwrap().to_string());
    for _ in 0..2 {
        // Only one connection is ended. Any other would fail differently, by waiting for an answer.
        let calls = futures::future::join_all((0..3).map(|_| client.call(WAIT, &())));
        let (outcomes, ()) = tokio::join!(calls, async { drop(listener.accept().await) });
        assert!(outcomes.iter().all(|outcome| outcome.is_err() && *outcome == outcomes[0]), "{outcomes:?}");
    }
}

#[tokio::test]
async fn another_secret_and_another_version_are_named() {
    let address = serve(plain(SECRET)).await;
    let stranger = dialer(plain("some other long secret")).client(&address);
    assert!(cause(stranger.call(REPEAT, &(0, 0)).await.unwrap_err()).contains("another TARN_CLUSTER_SECRET"));
    assert!(Credentials::new("short", None).is_err());

    let dialer = dialer(plain(SECRET));
    let newer = dialer.client(&address).call(Method::<(), ()>::new("repeat.2"), &()).await;
    assert!(cause(newer.unwrap_err()).contains("does not know repeat.2"));
    let newer = dialer.tunnel(&address, Tunnel::new("echo.2"), &()).await;
    assert!(cause(newer.err().unwrap()).contains("does not know echo.2"));
}

#[tokio::test]
async fn a_caller_that_proves_nothing_gets_nothing() {
    let mut stream = TcpStream::connect(serve(plain(SECRET)).await).await.unwrap();
    stream.write_all(&u64::from(u32::MAX).to_le_bytes()).await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_flipped_bit_is_noticed() {
    let sent = frame::encode(&"a commit");
    assert!(frame::read(&mut &sent[..], 100).await.is_ok());
    for bit in 0..sent.len() * 8 {
        let mut bytes = sent.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(frame::read(&mut &bytes[..], 100).await.is_err());
    }
}

#[tokio::test]
async fn tls_carries_tunnels_and_needs_the_same_authority() {
    let secured = || {
        let (folder, made) = (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
        let (made, [certificate, key]) = (made.unwrap(), ["certificate", "key"].map(|name| folder.path().join(name)));
        std::fs::write(&certificate, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        Credentials::new(SECRET, Some(Tls::load(&certificate, &key, &certificate).unwrap())).unwrap()
    };
    let credentials = secured();
    let (address, greeting) = (serve(credentials.clone()).await, "hello ".to_owned());
    let (mut stream, mut heard) = (dialer(credentials).tunnel(&address, ECHO, &greeting).await.unwrap(), [0; 11]);
    stream.write_all(b"again").await.unwrap();
    stream.read_exact(&mut heard).await.unwrap();
    assert_eq!(&heard, b"hello again");

    let refusal = async |credentials| cause(dialer(credentials).tunnel(&address, ECHO, &greeting).await.err().unwrap());
    assert!(refusal(secured()).await.contains("certificate"));
    assert!(refusal(plain(SECRET)).await.contains("only one side uses TLS"));
}

#[tokio::test]
async fn callers_with_less_patience_than_a_handshake_takes_get_through() {
    let (server, relay) = (serve(plain(SECRET)).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let client = dialer(plain(SECRET)).client(&relay.local_addr().unwrap().to_string());
    let ((mut first, _), given_up) = tokio::join!(async { relay.accept().await.unwrap() }, async {
        client.call_within(Duration::from_millis(10), REPEAT, &(7, 1)).await
    });
    assert!(cause(given_up.unwrap_err()).contains("does not answer"));
    // Only that first connection is ever relayed.
    tokio::spawn(
        async move { tokio::io::copy_bidirectional(&mut first, &mut TcpStream::connect(server).await?).await },
    );
    assert_eq!(client.call(REPEAT, &(7, 1)).await, Ok(vec![7]));
}
