//! Results and errors as text for people.

use crate::commands::{Exported, Extracted, Predicted, Status, Submitted, Swept};
use crate::config::{ByteSize, spelling};
use crate::discover::Found;
use crate::discover::lineage::Changes;
use crate::metrics::Scores;
use crate::pipeline::{Stage, Summary};
use crate::store::Freed;

const MOST_SHOWN: usize = 12;

/// With control characters spelled out: a file's name must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] })
        .collect()
}

pub fn error(error: &anyhow::Error) -> String {
    let mut causes: Vec<String> = error.chain().map(|cause| plain(cause.to_string().trim_end())).collect();
    causes.dedup_by(|cause, above| above.contains(&**cause));
    format!("error: {}", causes.join("\n  cause: "))
}

fn found(found: &Found) -> String {
    let absent = if found.absent_classes > 0 {
        format!("; {} known classes are absent", found.absent_classes)
    } else {
        String::new()
    };
    let untrained = found.trial.filter(|trial| !trial.passed).map(|trial| {
        format!(
            "nothing was trained: in a trial, classes that posed as new scored {:.0} with training and {:.0} without; \
             --set finetune.trial=false trains all the same\n",
            100.0 * trial.trained,
            100.0 * trial.untrained
        )
    });
    format!(
        "{}{} unlabelled rows went to {} known classes, and {} to {} new categories{absent}",
        untrained.unwrap_or_default(),
        found.rows_named,
        found.known_classes,
        found.rows_new,
        found.new_categories
    )
}

fn accuracy(found: &Found) -> String {
    match found.estimated_accuracy_low.zip(found.estimated_accuracy_high) {
        Some((low, high)) => format!("judged without a truth, {:.0}% to {:.0}% are right", 100.0 * low, 100.0 * high),
        None => "cannot tell how many are right without a truth".into(),
    }
}

/// None if nothing changed.
fn changes(Changes { appeared, split, merged, vanished }: &Changes) -> Option<String> {
    let all = (appeared.iter().map(|name| format!("{name} appeared")))
        .chain(split.iter().map(|(from, name)| format!("{name} split off {from}")))
        .chain(merged.iter().map(|(name, into)| format!("{name} merged into {into}")))
        .chain(vanished.iter().map(|name| format!("{name} vanished")));
    let shown = Vec::from_iter(all.take(MOST_SHOWN + 1));
    let more = if shown.len() > MOST_SHOWN { ", and more" } else { "" };
    (!shown.is_empty())
        .then(|| format!("since the earlier run: {}{more}", shown[..shown.len().min(MOST_SHOWN)].join(", ")))
}

fn scores(scores: &Scores) -> String {
    let named = [
        ("All", scores.all),
        ("Old", scores.old),
        ("New", scores.new),
        ("H-score", scores.h_score),
        ("H-score-3", scores.h_score_3),
        ("names", scores.name_accuracy),
        ("NTR", scores.ntr.filter(|&ntr| ntr > 0.0)),
        ("NMI", scores.nmi),
        ("ARI", scores.ari),
    ];
    let shown: Vec<String> =
        named.into_iter().filter_map(|(name, score)| Some(format!("{name} {:.1}", 100.0 * score?))).collect();
    if shown.is_empty() { "no truth to score against".into() } else { shown.join("  ") }
}

pub fn summary(summary: &Summary) -> String {
    let stages = summary
        .stages
        .iter()
        .map(|report| format!("{:<9} {:<9}{:>7.1} s", report.stage, spelling(&report.outcome), report.seconds));
    let mut lines: Vec<String> = stages.collect();
    if !summary.skipped.is_empty() {
        lines.push(format!(
            "skipped {} of {} rows, which skipped.parquet lists:",
            summary.skipped.values().sum::<usize>(),
            summary.rows
        ));
        lines.extend(summary.skipped.iter().take(MOST_SHOWN).map(|(reason, count)| format!("  {count}: {reason}")));
    }
    lines.extend(summary.found.as_ref().map(found));
    lines.extend(summary.changes.as_ref().and_then(changes));
    if let Some(metrics) = &summary.metrics {
        lines.push(accuracy(&metrics.found));
        lines.push(scores(&metrics.scores));
        lines.extend(
            metrics.test.as_ref().map(|test| format!("on {} test rows: {}", test.rows_scored, scores(&test.scores))),
        );
    }
    let has_page = summary.stages.iter().any(|report| report.stage == Stage::Report);
    lines.push(format!(
        "results are in {}{}",
        summary.out.display(),
        if has_page { "; open report.html there" } else { "" }
    ));
    plain(&lines.join("\n"))
}

pub fn status(status: &Status) -> String {
    let mut classes: Vec<String> =
        status.classes.iter().take(MOST_SHOWN).map(|(name, count)| format!("{name} ({count})")).collect();
    if status.classes.len() > MOST_SHOWN {
        classes.push("and more, which --json lists".into());
    }
    let mut lines = vec![format!(
        "{} unlabelled rows; {} known classes: {}",
        status.unlabelled,
        status.classes.len(),
        classes.join(", ")
    )];
    lines.push(format!("in {}:", status.out.display()));
    for stage in &status.stages {
        let cost =
            stage.seconds.zip(stage.bytes).map(|(seconds, bytes)| format!("{seconds:>7.1} s {:>8}", ByteSize(bytes)));
        let line = format!(
            "{:<9} {:<8}{}  {}",
            stage.stage,
            spelling(&stage.state),
            cost.unwrap_or_default(),
            stage.reasons.join("; ")
        );
        lines.push(line.trim_end().into());
    }
    lines.extend(status.found.as_ref().map(found));
    plain(&lines.join("\n"))
}

pub fn freed(freed: &Freed) -> String {
    format!(
        "freed {} in {} entries; the cache holds {}",
        ByteSize(freed.bytes),
        freed.entries,
        ByteSize(freed.remaining_bytes)
    )
}

pub fn predicted(predicted: &Predicted) -> String {
    let Predicted { out, rows, rows_new, outliers, unseen_groups, skipped } = predicted;
    let mut lines = vec![format!(
        "{rows} rows are in {}: {rows_new} in new categories, and {outliers} unlike any category",
        out.display()
    )];
    if !unseen_groups.is_empty() {
        lines.push("some rows form a group that the run did not have; add them to its source and run it again:".into());
        let line = |ids: &Vec<String>| format!("  {} or more, such as {}", ids.len(), ids[..3].join(", "));
        lines.extend(unseen_groups.iter().take(MOST_SHOWN).map(line));
    }
    if !skipped.is_empty() {
        lines.push(format!("skipped {}, which --json lists:", skipped.len()));
        lines.extend(skipped.iter().take(MOST_SHOWN).map(|(id, reason)| format!("  {id}: {reason}")));
    }
    plain(&lines.join("\n"))
}

pub fn exported(exported: &Exported) -> String {
    plain(&format!("{} rows are in {}", exported.rows, exported.out.display()))
}

pub fn extracted(Extracted { shard, rows, skipped, .. }: &Extracted) -> String {
    format!("shard {shard} is in the cache: {rows} rows, {skipped} of them unreadable")
}

pub fn submitted(Submitted { out, array_job, final_job }: &Submitted) -> String {
    plain(&format!(
        "job {array_job} extracts, and job {final_job} does the rest; logs and results go to {}",
        out.display()
    ))
}

/// In percent, as mean and deviation over the seeds.
pub fn swept(swept: &Swept) -> String {
    let wanted = ["all", "old", "new", "ntr", "estimated_accuracy", "test_all", "test_old", "test_new", "test_ntr"];
    let shown =
        || wanted.iter().filter(|name| swept.variants.iter().any(|variant| variant.metrics.contains_key(**name)));
    let width = swept.variants.iter().map(|variant| variant.name.chars().count()).max().unwrap_or(0);
    let line = |first: &str, cell: &dyn Fn(&str) -> String| {
        format!(
            "{first:<width$}{}",
            shown().map(|name| format!("  {:>1$}", cell(name), name.len().max(11))).collect::<String>()
        )
    };
    let mut lines = vec![line("", &|name| name.into())];
    lines.extend(swept.variants.iter().map(|variant| {
        line(&variant.name, &|name| {
            variant.metrics.get(name).map_or("-".into(), |spread| {
                let deviation = spread.deviation.map(|deviation| format!(" ± {:.1}", 100.0 * deviation));
                format!("{:.1}{}", 100.0 * spread.mean, deviation.unwrap_or_default())
            })
        })
    }));
    lines.push(format!("every run is in {}", swept.table.display()));
    plain(&lines.join("\n"))
}
