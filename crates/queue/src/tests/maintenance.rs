//! What is left over is removed, and retention does not stop.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_group_whose_record_is_refused_leaves_no_consumer() {
    let mut config = Config::new("");
    config.max_payload = 2048;
    let fixture = Fixture::start_with(config, SimulatedDisk::new(1), START).await;
    let mut made = 0;
    for number in 0..20 {
        made += u64::from(fixture.put_group(&group(number)).await.is_ok());
    }
    assert!((1..20).contains(&made), "{made}");
    assert_eq!(fixture.consumers().await, made);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_a_crash_left_without_a_record_is_deleted() {
    let fixture = Fixture::start().await;
    fixture.add_groups(0..1).await;
    let topic = fixture.topic().await;
    let (mut record, orphan) = (
        topic.record.clone(),
        topic.record.new_group(&topic.name).unwrap(),
    );
    fixture
        .queue
        .create_consumer(&topic, &orphan)
        .await
        .unwrap();
    fixture.publish(1, 1).await;
    // At first it cannot be told from one that is being made.
    sleep(10 * SECOND).await;
    assert_eq!(fixture.consumers().await, 2);
    sleep(60 * SECOND).await;
    assert_eq!(fixture.consumers().await, 1);

    // A write that was still on its way to name it has lost.
    record.groups.insert(group(1), orphan).unwrap();
    let late = fixture.queue.write_record(&topic, record, None).await;
    assert_eq!(late.err(), Some(crate::Error::Contended));
}

#[tokio::test(start_paused = true)]
async fn retention_goes_on_past_messages_that_were_stamped_a_day_ahead() {
    let disk = SimulatedDisk::new(1);
    let ahead = Fixture::start_with(Config::new(""), disk.clone(), START + 24 * HOUR).await;
    ahead.set_retention(60 * SECOND).await;
    ahead.publish(50, 1).await;
    ahead.queue.0.shutdown.cancel();
    ahead.queue.finished().await;
    ahead.node.shutdown().await;

    let fixture = Fixture::start_with(Config::new(""), disk, START).await;
    fixture.publish(50, 1).await;
    sleep(30 * SECOND).await;
    assert_eq!(fixture.describe().await.messages, 100);
    sleep(100 * SECOND).await;
    assert_eq!(fixture.describe().await.messages, 0);
}
