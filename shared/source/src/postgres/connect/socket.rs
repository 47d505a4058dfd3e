//! A TCP socket that is not woken for every packet of a long answer.
//!
//! The server sends 8 KB at a time, and being woken for each costs more than decoding it. So once an
//! answer proves long, an empty socket is left alone for a moment. It has to leave the reactor for
//! that: while it is registered, each packet wakes the thread even if no task is waiting.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::time::{Sleep, sleep};

const LONG_ANSWER: usize = 128 << 10;
/// Short enough for the kernel's buffers to take what the server sends meanwhile.
const PAUSE: Duration = Duration::from_millis(1);

pub struct PacedSocket {
    stream: TcpStream,
    /// A duplicate of `stream`, through which the reactor watches it.
    registration: Option<tokio::net::TcpStream>,
    pause: Option<Pin<Box<Sleep>>>,
    /// Bytes read since the last write.
    answered: usize,
}

impl PacedSocket {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = tokio::net::TcpStream::connect(address).await?.into_std()?;
        stream.set_nodelay(true)?;
        let keepalive =
            TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        Ok(Self { registration: None, stream, pause: None, answered: 0 })
    }

    /// Ready when another try is worthwhile.
    fn poll_reactor(&mut self, cx: &mut Context<'_>, interest: Interest) -> Poll<io::Result<()>> {
        let watched = match &mut self.registration {
            Some(watched) => watched,
            none => none.insert(tokio::net::TcpStream::from_std(self.stream.try_clone()?)?),
        };
        ready!(if interest.is_readable() {
            watched.poll_read_ready(cx)
        } else {
            watched.poll_write_ready(cx)
        })?;
        // Forgets the readiness before the try, so that no later event is missed.
        let _ = watched.try_io(interest, || Err::<(), _>(ErrorKind::WouldBlock.into()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for PacedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(cx));
            }
            match self.stream.read(buf.initialize_unfilled()) {
                Ok(count) => {
                    buf.advance(count);
                    self.pause = None;
                    self.answered = self.answered.saturating_add(count);
                    if self.answered >= LONG_ANSWER {
                        self.registration = None;
                    }
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if self.answered >= LONG_ANSWER && self.pause.is_none() => {
                    self.pause = Some(Box::pin(sleep(PAUSE)));
                }
                Err(_) => ready!(self.poll_reactor(cx, Interest::READABLE))?,
            }
        }
    }
}

impl AsyncWrite for PacedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.answered = 0;
        if self.pause.take().is_some() {
            // The reader may have been counting on that timer.
            cx.waker().wake_by_ref();
        }
        loop {
            match self.stream.write(buf) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.poll_reactor(cx, Interest::WRITABLE))?;
                }
                written => return Poll::Ready(written),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}
