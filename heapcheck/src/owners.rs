//! Marks resources as acquired and released, and names who is acting.

use std::marker::PhantomData;
use std::pin::pin;

use crate::tracer;

/// Marks a resource of any kind as held, with the caller's stack and the current [`Owner`].
///
/// A kind that keeps growing fails a test or a loop as blocks do, and can have a budget in
/// `heapcheck.toml`. A handle needs to differ only from the others of its kind. Without
/// `cargo heapcheck` this does nothing.
///
/// ```
/// heapcheck::acquired("texture", 7);
/// heapcheck::released("texture", 7);
/// ```
pub fn acquired(kind: &str, handle: u64) {
    if let Some(tracer) = tracer::owners_interface() {
        // SAFETY: the pointer and the length are those of `kind`.
        unsafe { (tracer.acquired)(kind.as_ptr(), kind.len(), handle) };
    }
}

/// Undoes [`acquired`]. A handle that is not held changes nothing.
///
/// ```
/// heapcheck::released("texture", 7);
/// ```
pub fn released(kind: &str, handle: u64) {
    if let Some(tracer) = tracer::owners_interface() {
        // SAFETY: the pointer and the length are those of `kind`.
        unsafe { (tracer.released)(kind.as_ptr(), kind.len(), handle) };
    }
}

/// Someone on whose behalf a program acts, such as a client. It has gone when this is dropped.
///
/// Blocks and resources carry the owner and the operation under which they were acquired. Reports
/// divide growth by them, and say which resources have outlived their owner. Names are cut at 120
/// bytes.
///
/// ```
/// let client = heapcheck::Owner::new("client 14");
/// let _operation = client.enter("CreatePixmap");
/// heapcheck::acquired("pixmap", 0x40_0001);
/// ```
#[derive(Debug)]
pub struct Owner(u32);

impl Owner {
    /// Announces a new owner. Reports put owners of the same name together.
    ///
    /// ```
    /// let job = heapcheck::Owner::new(&format!("job {}", 3));
    /// ```
    pub fn new(name: &str) -> Self {
        match tracer::owners_interface() {
            // SAFETY: the pointer and the length are those of `name`.
            Some(tracer) => Self(unsafe { (tracer.owner_comes)(name.as_ptr(), name.len()) }),
            None => Self(0),
        }
    }

    /// Labels what this thread acquires until the guard is dropped. Guards nest.
    ///
    /// Across an `await`, use [`Owner::scope`]: the thread runs other tasks meanwhile.
    ///
    /// ```
    /// let client = heapcheck::Owner::new("client 14");
    /// let operation = client.enter("login");
    /// let session = Box::new([0u8; 64]);
    /// drop(operation);
    /// ```
    pub fn enter(&self, operation: &str) -> Operation<'_> {
        let before = match tracer::owners_interface() {
            // SAFETY: the pointer and the length are those of `operation`.
            Some(tracer) => unsafe { (tracer.enter)(self.0, operation.as_ptr(), operation.len()) },
            None => 0,
        };
        Operation { before, owner: PhantomData, thread: PhantomData }
    }

    /// Labels what a future acquires, on whichever thread it is polled. It works on any executor.
    ///
    /// ```
    /// async fn serve(client: heapcheck::Owner) {
    ///     client.scope("login", async { /* … */ }).await;
    /// }
    /// ```
    pub async fn scope<F: Future>(&self, operation: &str, future: F) -> F::Output {
        let mut future = pin!(future);
        std::future::poll_fn(|context| {
            let _operation = self.enter(operation);
            future.as_mut().poll(context)
        })
        .await
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(tracer) = tracer::owners_interface() {
            (tracer.owner_goes)(self.0);
        }
    }
}

/// The guard that [`Owner::enter`] returns. It cannot leave its thread.
///
/// ```
/// let client = heapcheck::Owner::new("client 14");
/// let _operation: heapcheck::Operation = client.enter("login");
/// ```
#[derive(Debug)]
#[must_use = "the operation ends when this is dropped"]
pub struct Operation<'a> {
    before: u64,
    owner: PhantomData<&'a Owner>,
    thread: PhantomData<*const ()>,
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        if let Some(tracer) = tracer::owners_interface() {
            (tracer.restore)(self.before);
        }
    }
}
