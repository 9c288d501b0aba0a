//! Shuttle runs each case under many interleavings, and fails one in which a thread waits for ever.

use shuttle::thread::{JoinHandle, spawn};

use super::*;

fn explore(case: fn()) {
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(0, 2000);
    shuttle::Runner::new(scheduler, shuttle::Config::new()).run(case);
}

fn on_thread<R: Send + 'static>(
    queue: &Queue<usize>,
    work: impl FnOnce(Epoch<usize>) -> R + Send + 'static,
) -> JoinHandle<R> {
    let epoch = queue.epoch().unwrap();
    spawn(move || work(epoch))
}

/// The batches of a lane, and the error that ended it.
fn drain(epoch: Epoch<usize>, lane: usize) -> (Vec<usize>, Option<String>) {
    let mut batches = Vec::new();
    loop {
        match epoch.pop(lane) {
            Ok(Some(batch)) => batches.push(batch),
            end => return (batches, end.err().map(|error| format!("{:?} {error}", error.kind()))),
        }
    }
}

#[test]
fn a_close_delivers_each_accepted_batch_once_and_then_ends() {
    explore(|| {
        let queue = Queue::new(2, 1).unwrap();
        let producers = [0, 10].map(|first| {
            on_thread(&queue, move |epoch| {
                let accepted = (first..first + 3).filter(|&batch| epoch.push(batch).unwrap());
                accepted.inspect(|_| assert!(epoch.waiting().unwrap() <= 2)).collect::<Vec<_>>()
            })
        });
        let consumers = [0, 0].map(|lane| on_thread(&queue, move |epoch| drain(epoch, lane)));
        queue.epoch().unwrap().close().unwrap();
        let accepted: Vec<_> = producers.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        let ends = consumers.map(|thread| thread.join().unwrap());
        assert!(ends.iter().all(|end| end.1.is_none()));
        let mut popped: Vec<_> = ends.into_iter().flat_map(|end| end.0).collect();
        popped.sort_unstable();
        assert_eq!(popped, accepted);
    });
}

#[test]
fn each_lane_gets_its_batches_in_order_and_then_the_failure() {
    explore(|| {
        let queue = Queue::new(2, 2).unwrap();
        let consumers = [0, 1].map(|lane| on_thread(&queue, move |epoch| drain(epoch, lane)));
        let epoch = queue.epoch().unwrap();
        epoch.fill((0..5).map(Ok).chain([Err(error!(Index, "first"))])).unwrap();
        epoch.fail(error!(Value, "second")).unwrap();
        epoch.close().unwrap();
        let first = Some("Index first".to_owned());
        let expected = [(vec![0, 2, 4], first.clone()), (vec![1, 3], first)];
        assert_eq!(consumers.map(|thread| thread.join().unwrap()), expected);
    });
}

#[test]
fn a_failure_wakes_blocked_producers() {
    explore(|| {
        let queue = Queue::new(1, 1).unwrap();
        let push_two = |epoch: Epoch<usize>| epoch.push(0).and_then(|_| epoch.push(1));
        let producers = [(); 2].map(|()| on_thread(&queue, push_two));
        queue.epoch().unwrap().fail(error!(Value, "broken")).unwrap();
        for thread in producers {
            assert_eq!(thread.join().unwrap().unwrap_err().to_string(), "broken");
        }
    });
}

#[test]
fn nothing_of_an_old_epoch_reaches_the_next() {
    explore(|| {
        let queue = Queue::new(2, 2).unwrap();
        let old = (100..103).map(Ok).chain([Err(error!(Value, "old"))]);
        let producer = on_thread(&queue, |epoch| epoch.fill(old).unwrap());
        let consumer = on_thread(&queue, |epoch| drain(epoch, 1));
        let epoch = queue.reset().unwrap();
        let fresh = on_thread(&queue, |epoch| epoch.fill((0..5).map(Ok)).unwrap());
        let steps: Vec<_> = std::iter::from_fn(|| epoch.pop_step().unwrap()).collect();
        assert_eq!(steps, [vec![0, 1], vec![2, 3], vec![4]]);
        assert!(consumer.join().unwrap().0.iter().all(|&batch| batch == 101));
        [producer, fresh].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn dropping_the_queue_stops_an_endless_producer() {
    explore(|| {
        let queue = Queue::new(1, 1).unwrap();
        let producer = on_thread(&queue, |epoch| epoch.fill((0..).map(Ok)).unwrap());
        assert_eq!(queue.epoch().unwrap().pop(0).unwrap(), Some(0));
        drop(queue);
        producer.join().unwrap();
    });
}
