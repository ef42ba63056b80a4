use std::sync::atomic::Ordering::Relaxed;

use chat::App;

#[tokio::test]
async fn users_come_and_go() {
    let app = App::default();
    for _ in 0..200 {
        let id = app.login("ann");
        assert_eq!(app.logout(id).unwrap(), "ann");
    }
}

#[tokio::test]
async fn a_message_is_delivered() {
    let app = App::default();
    app.open_outbox().send("hello".to_owned()).await.unwrap();
    while app.delivered.load(Relaxed) == 0 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn uploads_may_be_large() {
    let app = App::default();
    assert_eq!(app.upload(&vec![1; 1 << 20]), 1 << 20);
    assert_eq!(app.upload(b"small"), 5);
}
