use std::sync::{Arc, Mutex};

use datapump_testkit::{Fault, FaultyStore, Verb};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

#[tokio::test]
async fn each_fault_leaves_what_it_promises() {
    for (fault, replies, stored) in [
        (Fault::Pass, [true, true, true], "abc"),
        (Fault::FailBefore, [true, false, true], "ac"),
        (Fault::FailAfter, [true, false, true], "abc"),
        (Fault::Crash, [true, false, false], "a"),
    ] {
        let (inner, hooked) = (Arc::new(InMemory::new()), Arc::new(Mutex::new(String::new())));
        let seen = hooked.clone();
        let store = FaultyStore::failing_at(inner.clone(), 1, fault)
            .after_mutation(move |operation| seen.lock().unwrap().push_str(operation.path.as_ref()));
        for (name, succeeds) in ["a", "b", "c"].into_iter().zip(replies) {
            assert_eq!(store.put(&name.into(), "x".into()).await.is_ok(), succeeds, "{fault:?} {name}");
        }
        let names: String =
            inner.list(None).map_ok(|file| file.location.to_string()).try_collect().await.unwrap();
        assert_eq!(names, stored, "{fault:?}");
        assert_eq!(*hooked.lock().unwrap(), stored, "{fault:?}");
    }
}

#[tokio::test]
async fn parts_lists_and_deletes_are_operations_too() {
    let store = FaultyStore::watching(Arc::new(InMemory::new()));
    let mut upload = store.put_multipart(&"a".into()).await.unwrap();
    upload.put_part("x".into()).await.unwrap();
    upload.complete().await.unwrap();
    store.copy(&"a".into(), &"b".into()).await.unwrap();
    let paths = Box::pin(store.list(None).map_ok(|file| file.location));
    store.delete_stream(paths).try_collect::<Vec<_>>().await.unwrap();

    use Verb::{CompleteUpload, Copy, Delete, List, PutPart, StartUpload};
    let verbs: Vec<_> = store.log().iter().map(|operation| operation.verb).collect();
    assert_eq!(verbs, [StartUpload, PutPart, CompleteUpload, Copy, List, Delete, Delete]);
}
