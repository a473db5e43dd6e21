use std::collections::BTreeMap;
use std::fs;

use matrw::{MatFile, MatVariable, matvar};
use rand::RngExt;

use super::*;
use crate::dataset::View;

type Files = BTreeMap<String, Vec<u8>>;

fn files<const N: usize>(texts: [(&str, &str); N]) -> Files {
    texts.into_iter().map(|(name, text)| (name.into(), text.into())).collect()
}

/// The planes of an image whose red is its class, whose green is its row and whose blue is its column.
fn planes(class: u8) -> Vec<u8> {
    (0..3072).map(|i| [class, (i / 32 % 32) as u8, (i % 32) as u8][i / 1024]).collect()
}

/// A dictionary as Python 2 pickles one, from its keys and its pickled values.
fn pickled(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let entries = entries.iter().flat_map(|(key, value)| [short_text(key), value.clone()].concat());
    [&b"\x80\x02}q\x01("[..], &entries.collect::<Vec<_>>(), b"u."].concat()
}

fn short_text(text: &str) -> Vec<u8> {
    [&[b'U', text.len() as u8], text.as_bytes()].concat()
}

fn pickled_names() -> Vec<u8> {
    [&b"]("[..], &short_text("apple"), &short_text("bee"), b"e"].concat()
}

/// Two images, of classes 1 and 0, in a NumPy array.
fn pickled_batch(labels: &str) -> Vec<u8> {
    let array = [
        &b"cnumpy.core.multiarray\n_reconstruct\nq\x07cnumpy\nndarray\nq\x08K\x00\x85U\x01b\x87Rq\t(K\x01K\x02M\x00\x0c\x86"[..],
        b"cnumpy\ndtype\nq\nU\x02u1K\x00K\x01\x87Rq\x0b(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
        b"\x89T\x00\x18\x00\x00",
        &planes(1),
        &planes(0),
        b"tb",
    ];
    pickled(&[(labels, b"](K\x01K\x00e".to_vec()), ("data", array.concat())])
}

fn cifars() -> [Files; 4] {
    let binary = |lead: &[u8]| [lead, &[1], &planes(1), lead, &[0], &planes(0)].concat();
    let with = |meta: (&str, Vec<u8>), names: &[&str], ending: &str, batch: Vec<u8>| -> Files {
        names.iter().map(|name| (format!("{name}{ending}"), batch.clone())).chain([(meta.0.into(), meta.1)]).collect()
    };
    let ten = ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"];
    [
        with(("batches.meta", pickled(&[("label_names", pickled_names())])), &ten, "", pickled_batch("labels")),
        with(("batches.meta.txt", b"apple\nbee\n\n".into()), &ten, ".bin", binary(&[])),
        with(
            ("meta", pickled(&[("fine_label_names", pickled_names())])),
            &["train", "test"],
            "",
            pickled_batch("fine_labels"),
        ),
        with(("fine_label_names.txt", b"apple\nbee\n".into()), &["train", "test"], ".bin", binary(&[9])),
    ]
}

fn cub() -> Files {
    files([
        ("classes.txt", "1 001.Albatross\n2 002.Auklet\n"),
        ("images.txt", "1 001.Albatross/b.jpg\n2 001.Albatross/a.jpg\n3 002.Auklet/c.jpg\n4 002.Auklet/d.jpg\n"),
        ("image_class_labels.txt", "1 1\n2 1\n3 2\n4 2\n"),
        ("train_test_split.txt", "1 1\n2 1\n3 0\n4 1\n"),
    ])
}

fn aircraft() -> Files {
    files([
        ("data/images_variant_trainval.txt", "0002 Cessna 172\r\n0001 707-320\r\n"),
        ("data/images_variant_test.txt", "0003 Cessna 172\n"),
    ])
}

fn mat(name: &str, value: MatVariable) -> Vec<u8> {
    let (file, mut variables) = (tempfile::NamedTempFile::new().unwrap(), MatFile::new());
    variables.insert(name, value);
    matrw::save_matfile_v7(file.path().to_str().unwrap(), variables, true).unwrap();
    fs::read(file.path()).unwrap()
}

fn open(files: &Files, part: Part) -> Result<(Dataset, Vec<String>)> {
    let (root, cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for (name, bytes) in files {
        fs::create_dir_all(root.path().join(name).parent().unwrap())?;
        fs::write(root.path().join(name), bytes)?;
    }
    Benchmark::at(root.path()).unwrap().open(root.path(), part, &Cache::at(cache.path())?)
}

/// Each row as `id=label`.
fn rows(files: &Files, part: Part) -> String {
    let (dataset, _) = open(files, part).unwrap();
    let rows = dataset
        .labels
        .iter()
        .enumerate()
        .map(|(row, label)| format!("{}={}", dataset.id(row), label.as_ref().unwrap()));
    rows.collect::<Vec<_>>().join(" ")
}

#[test]
fn all_four_cifars_give_their_pixels() {
    for (files, count) in cifars().iter().zip([10, 10, 2, 2]) {
        let (dataset, known) = open(files, Part::Train).unwrap();
        assert_eq!((dataset.labels.len(), known.len(), dataset.labels[0].as_deref()), (count, 2, Some("bee")));
        assert!(rows(files, Part::Test).starts_with("test") && rows(files, Part::Test).ends_with(":1=apple"));
        let check = |_, content: crate::dataset::Content| {
            let view = View { size: 32, fit: crate::config::Fit::Pad, number: 0, seed: 0 };
            assert_eq!(
                view.picture(&content.unwrap(), dataset.digests[0], true)?.pixels[3 * (5 * 32 + 9)..][..3],
                [1, 5, 9]
            );
            Ok(())
        };
        dataset.read(&[0], check).unwrap();
    }
}

#[test]
fn listed_images_keep_their_order() {
    let expected = "images/001.Albatross/b.jpg=001.Albatross images/001.Albatross/a.jpg=001.Albatross images/002.Auklet/d.jpg=002.Auklet";
    assert_eq!(rows(&cub(), Part::Train), expected);
    assert_eq!(rows(&cub(), Part::Test), "images/002.Auklet/c.jpg=002.Auklet");
    assert_eq!(open(&cub(), Part::Train).unwrap().1, ["001.Albatross"]);
    assert_eq!(rows(&aircraft(), Part::Train), "data/images/0002.jpg=Cessna 172 data/images/0001.jpg=707-320");
    assert_eq!(rows(&aircraft(), Part::Test), "data/images/0003.jpg=Cessna 172");
}

#[test]
fn cars_are_read_from_the_development_kit() {
    let images = || matvar!([{ class: 2u8, fname: "00001.jpg" }, { class: 1u8, fname: "00002.jpg" }]);
    let mut cars = Files::from([
        ("devkit/cars_meta.mat".into(), mat("class_names", matvar!(["Hummer SUV", "Acura RL Sedan"]))),
        ("devkit/cars_train_annos.mat".into(), mat("annotations", images())),
        ("cars_test_annos_withlabels.mat".into(), mat("annotations", images())),
    ]);
    // As SciPy begins a file.
    cars.get_mut("devkit/cars_meta.mat").unwrap()[19..21].copy_from_slice(b" P");
    assert_eq!(rows(&cars, Part::Train), "cars_train/00001.jpg=Acura RL Sedan cars_train/00002.jpg=Hummer SUV");
    assert!(rows(&cars, Part::Test).starts_with("cars_test/00001.jpg=Acura"));
}

#[test]
fn herbarium_sorts_its_folders_as_text() {
    let tree = files([("small-train/2/a.jpg", ""), ("small-train/10/b.jpg", ""), ("small-validation/2/c.jpg", "")]);
    assert_eq!(rows(&tree, Part::Train), "small-train/10/b.jpg=10 small-train/2/a.jpg=2");
    assert_eq!(rows(&tree, Part::Test), "small-validation/2/c.jpg=2");
}

#[test]
fn imagenet_100_is_the_published_draw() {
    let mut tree: Files = (0..1000).map(|i| (format!("train/n0{}/a.JPEG", 1440764 + i), Vec::new())).collect();
    let (dataset, known) = open(&tree, Part::Train).unwrap();
    // np.sort(np.random.RandomState(0).choice(1000, 100, replace=False))[:3] is [1, 14, 27]
    assert_eq!((dataset.labels.len(), known.len()), (100, 50));
    assert_eq!(known[..3], [1, 14, 27].map(|i| format!("n0{}", 1440764 + i)));

    let synsets =
        matvar!([{ ILSVRC2012_ID: 1.0, WNID: "n01440764" }, { ILSVRC2012_ID: 2.0, WNID: (known[0].as_str()) }]);
    tree.extend(files([
        ("val/x.JPEG", ""),
        ("ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", "1\n2\n"),
    ]));
    tree.insert("ILSVRC2012_devkit_t12/data/meta.mat".into(), mat("synsets", synsets));
    assert_eq!(rows(&tree, Part::Test), format!("val/ILSVRC2012_val_00000002.JPEG={}", known[0]));
}

#[test]
fn a_subset_of_imagenet_is_no_benchmark() {
    let folder = tempfile::tempdir().unwrap();
    (0..10).for_each(|i| fs::create_dir_all(folder.path().join(format!("train/n0{}", 1440764 + i))).unwrap());
    assert!(Benchmark::at(folder.path()).is_none());
}

#[test]
fn cars_in_class_folders_have_the_published_known_classes() {
    let others = Vec::from_iter((0..98).map(|i| format!("AA {i}")));
    let classes = || known::CAR_NAMES.lines().chain(others.iter().map(String::as_str));
    let tree: Files = classes().map(|name| (format!("car_data/car_data/train/{name}/1.jpg"), Vec::new())).collect();
    let (dataset, found) = open(&tree, Part::Train).unwrap();
    assert_eq!((dataset.labels.len(), &found), (196, &Vec::from_iter(known::CAR_NAMES.lines().map(String::from))));
    assert_eq!(known_by_name(&dataset.labels), Some(found));
    assert_eq!(known_by_name(&dataset.labels[..150]), None);
}

#[test]
fn damaged_files_give_an_error_or_whole_rows() {
    let (rng, mut refused) = (&mut crate::kernels::seeded(0, "benchmarks"), 0);
    let layouts: Vec<Files> = cifars().into_iter().chain([cub(), aircraft()]).collect();
    for case in 0..crate::kernels::testing::cases(600) {
        let mut files = layouts[case % layouts.len()].clone();
        let chosen = rng.random_range(0..files.len());
        let bytes = files.values_mut().nth(chosen).unwrap();
        // The structure is at the start; the rest is pixels.
        let at = rng.random_range(0..bytes.len().min(200));
        match rng.random_range(0..3) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.random(),
            _ => drop(bytes.remove(at)),
        }
        match open(&files, Part::Train) {
            Ok((dataset, _)) => {
                assert!(dataset.labels.len() == dataset.digests.len() && dataset.labels.iter().all(Option::is_some))
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100, "{refused}");
}
