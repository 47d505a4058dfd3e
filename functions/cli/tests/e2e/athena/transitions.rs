//! Each way that a table can change, with a reader looking on, undisturbed and killed at every point.

use datapump_model::config::View;

use super::rig::{GRACE, Rig};
use super::spec::Spec;

/// A name, the table before and after, and how often the run waits out the grace period.
fn transitions() -> Vec<(&'static str, Spec, Spec, usize)> {
    let plain = |files| Spec::new("", files);
    let yearly = |files| Spec::new("ano", files);
    let direct = |spec| Spec { direct: true, ..spec };
    let history = |spec| Spec { archived: Some("20/z"), ..spec };
    let removed = |spec| Spec { removed: true, ..spec };
    let (before, rewritten) = (yearly("23/a 24/b"), yearly("23/c 24/d"));
    let mut all = vec![
        ("plain replaced", plain("a b"), plain("c d"), 1),
        ("plain gains a file", plain("a"), plain("a b"), 0),
        ("plain gains two files", plain("a"), plain("a b c"), 1),
        ("partition replaced", before.clone(), yearly("23/a 24/c 24/d"), 1),
        ("partition added", before.clone(), yearly("23/a 24/b 25/c 25/d"), 0),
        ("partition removed", before.clone(), yearly("24/b"), 1),
        ("direct copy replaced", direct(before.clone()), direct(yearly("23/a 24/c")), 1),
        ("first partitioning", plain("x"), direct(before.clone()), 1),
        ("first partitioning, no direct copy", plain("x"), before.clone(), 1),
        ("partitioning undone", direct(before.clone()), plain("x"), 1),
        ("replace_direct_copy on", direct(before.clone()), before.clone(), 1),
        ("replace_direct_copy on, rows changed", direct(before.clone()), rewritten.clone(), 1),
        ("replace_direct_copy off", before.clone(), direct(before.clone()), 0),
        ("finer partitions", before.clone(), Spec::new("ano mes", "23/1/c 24/2/d"), 1),
        ("coarser partitions", Spec::new("ano mes", "23/1/c 24/2/d"), before.clone(), 1),
        (
            "view of history",
            history(before.clone()),
            Spec { view: View::Longterm, ..history(before.clone()) },
            0,
        ),
        (
            "view of the present",
            Spec { view: View::Longterm, ..history(before.clone()) },
            history(before.clone()),
            0,
        ),
        ("removed", direct(before.clone()), removed(before.clone()), 1),
        ("removed, history stays", history(before.clone()), removed(history(before.clone())), 1),
    ];
    for (change, columns) in [
        ("column added", "id:int note:string more:date"),
        ("column put in between", "id:int more:date note:string"),
        ("first column dropped", "note:string"),
        ("last column dropped", "id:int"),
        ("column renamed", "id:int remark:string"),
        ("column widened", "id:bigint note:string"),
    ] {
        all.push((change, plain("a"), Spec { columns, ..plain("b") }, 1));
        all.push((change, before.clone(), Spec { columns, ..rewritten.clone() }, 1));
    }
    let viewed = |spec| Spec { view: View::Longterm, ..history(spec) };
    all.push((
        "history's column renamed",
        viewed(before),
        Spec { columns: "id:int remark:string", ..viewed(rewritten) },
        1,
    ));
    all
}

#[tokio::test(start_paused = true)]
async fn each_transition_shows_old_or_new_rows_and_then_rests() {
    for (name, before, after, grace_periods) in transitions() {
        println!("{name}");
        let rig = Rig::at(&before).await;
        rig.commit(&after).await;
        let ran = rig.run().await;
        rig.assert_published(&after).await;
        assert_eq!(ran.grace_periods(), grace_periods, "{name}: {:?}", ran.waits);

        let detours = rig.detour_files().await;
        let again = rig.run().await;
        assert_eq!((again.writes(), again.waits), (0, Vec::new()), "{name}");
        assert_eq!(rig.detour_files().await, detours, "{name}");
        tokio::time::sleep(GRACE).await;
        assert_eq!(rig.run().await.writes(), 0);
        assert_eq!(rig.detour_files().await, 0, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_point_is_repaired_by_the_next_run() {
    // The other changes of columns take the same way as a rename.
    let is_distinct =
        |name: &str| !name.contains("column") || name.ends_with("renamed") || name.ends_with("added");
    for (name, before, after, _) in transitions().into_iter().filter(|(name, ..)| is_distinct(name)) {
        for changes in 1.. {
            println!("{name}, killed after {changes}");
            let rig = Rig::at(&before).await;
            rig.commit(&after).await;
            if !rig.run_killed_after(changes).await {
                assert!(changes > 2, "{name}");
                break;
            }
            rig.run().await;
            rig.assert_published(&after).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn changes_with_no_pause_between_them_keep_the_grace_period() {
    let rig = Rig::watched();
    let mut random = datapump_testkit::fastrand::Rng::with_seed(4);
    let specs: Vec<Spec> = transitions().into_iter().map(|(_, _, after, _)| after).collect();
    for round in 0..40 {
        let mut spec = specs[random.usize(..specs.len())].clone();
        spec.files = spec.files.split(' ').map(|file| format!("{file}{round} ")).collect();
        spec.archived = None;
        spec.view = View::Catalog;
        rig.commit(&spec).await;
        rig.run_killed_after(random.i64(1..30)).await;
        rig.run().await;
        rig.assert_published(&spec).await;
        // The view that has just been replaced may still be read.
        let allowed = &mut rig.reader.lock().unwrap().allowed;
        allowed.drain(..allowed.len().saturating_sub(5));
    }
}
