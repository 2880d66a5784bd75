//! Property tests of the ladder, the overlay, names and parsers, over fixed seeds.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use stado_core::names::{Mark, Naming, Owner, Prefix, launched_at};
use stado_core::quota::{Overlay, Reservation};
use stado_core::registry::Registry;
use stado_core::settings::Endpoint;
use stado_core::{
    Accelerator, CudaVersion, GpuName, GpuNeed, Money, Need, Offer, Size, format_duration, ladder,
    parse_duration, text,
};

fn for_each_seed(check: impl Fn(&mut Rng)) {
    for seed in 0..2000 {
        let checked = std::panic::AssertUnwindSafe(|| check(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(checked).is_ok(), "seed {seed}");
    }
}

fn words(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(0..=most)).filter_map(|_| random.choice(pieces).copied()).collect()
}

#[test]
fn the_ladder_is_ordered_by_memory_covers_the_job_and_skips_no_size() {
    for_each_seed(|random| {
        let offers = Vec::from_iter((0..random.usize(0..12)).map(|number| {
            let gib = random.choice([0, 16, 24, 48, 80]).unwrap();
            let card = Accelerator::new(format!("nvidia-x{gib}"), Size::gib(gib));
            let gpu = Offer::gpu(number.to_string(), random.choice([1, 2, 8]).unwrap(), card);
            if gib == 0 { Offer::cpu(number.to_string()) } else { gpu }
                .with_host(random.u32(1..16), 64)
        }));
        let vram = Size::gib(random.u64(0..90));
        let count = random.u32(0..3);
        let mut need = Need::default();
        need.gpu = (count > 0).then(|| GpuNeed::new(None, vram, count));
        need.cpus = random.u32(1..8);

        let memory = |offer: &Offer| offer.accelerator.as_ref().map(|card| card.memory);
        let fits = |offer: &&Offer| {
            let gpus_fit = memory(offer).map_or(count == 0, |it| count > 0 && it >= vram);
            gpus_fit && offer.gpus >= count && offer.cpus >= Some(need.cpus)
        };
        let rungs = ladder::rungs(&offers, &need);
        assert!(rungs.iter().all(fits));
        assert!(
            rungs.is_sorted_by_key(|it| (memory(it), it.instance_type.parse::<u32>().unwrap()))
        );
        for offer in offers.iter().filter(fits) {
            let first = offers.iter().filter(fits).find(|it| memory(it) == memory(offer)).unwrap();
            assert_eq!(rungs.contains(&offer), offer.gpus <= first.gpus);
        }
    });
}

#[test]
fn an_overlay_reads_back_as_written_and_never_allows_more_than_either_limit() {
    let mut registry = Registry::default();
    registry.add_left_out("acme", &[]);
    for_each_seed(|random| {
        let mut some = |most: u32| Some(random.u32(0..most)).filter(|_| random.u8(0..4) > 0);
        let total = some(9);
        let limit = some(9);
        let reserved = some(4).unwrap_or(0);
        let held = some(9).unwrap_or(0);
        let available = Reservation::new(total, reserved).under(limit).available(held);
        assert_eq!(available.is_none(), total.is_none() && limit.is_none());
        for ceiling in total.into_iter().chain(limit) {
            assert!(available.is_some_and(|left| left == 0 || left + held + reserved <= ceiling));
        }

        let mut overlay = Overlay::default();
        overlay.set("acme", "nvidia-a10", Reservation::new(Some(reserved + held), reserved));
        let mut written = serde_json::to_vec(&overlay).unwrap();
        assert_eq!(Overlay::parse(&written, &registry).unwrap(), overlay);
        written.truncate(random.usize(1..written.len()));
        assert!(Overlay::parse(&written, &registry).is_err(), "a file that was cut short is read");
    });
}

#[test]
fn a_name_is_unique_fits_and_belongs_only_to_our_deployment() {
    for_each_seed(|random| {
        let prefix = words(random, &["a", "gpu", "-", "7", "k7x2"], 8).parse::<Prefix>();
        let [mark, other] = [(); 2].map(|()| Mark::from_random(random.u32(..)));
        let naming = Naming { prefix: prefix.unwrap_or_default(), mark: mark.clone() };
        let card = words(random, &["nvidia-", "RTX 4090", "_", "é", "-", "a100", "z9z9"], 12);
        let offer = Offer::gpu("type", 1, Accelerator::new(card, Size::gib(24)));
        let (now, serial) = (
            Timestamp::from_second(random.i64(1_700_000_000..4_000_000_000)).unwrap(),
            random.u64(0..9_999_999),
        );

        let names =
            BTreeSet::from_iter((serial..serial + 3).map(|it| naming.name(&offer, now, it)));
        assert_eq!(names.len(), 3);
        for name in &names {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            assert!(name.len() <= 50 && name.chars().all(is_plain), "{name}");
            assert_eq!((naming.owner(name), launched_at(name)), (Owner::Ours, Some(now)), "{name}");
            let seen_by_another = Naming { mark: other.clone(), ..naming.clone() }.owner(name);
            assert!(other == mark || seen_by_another == Owner::Foreign(mark.clone()), "{name}");
        }
    });
}

#[test]
fn what_is_typed_never_panics_a_parser_and_what_is_printed_reads_back() {
    let pieces = [
        "0",
        "1",
        "9999999999",
        ".",
        ",",
        "-",
        "+",
        "e",
        "$",
        " ",
        "é",
        "\0",
        "GB",
        "m",
        "s",
        "h",
        "d",
        "inf",
        "nan",
        ":",
        "a100",
        "https://",
        "{",
        "\"",
        "[",
        "\u{feff}",
    ];
    for_each_seed(|random| {
        let typed = words(random, &pieces, 6);
        let _ = (typed.parse::<GpuName>(), typed.parse::<Mark>(), typed.parse::<Endpoint>());
        let _ =
            (text::parse_json(typed.as_bytes()), launched_at(&typed), Accelerator::from_id(&typed));
        let _ = (
            typed.parse::<Size>().map(|it| it.to_string()),
            typed.parse::<Money>().map(|it| it.to_string()),
        );
        if let Ok(duration) = parse_duration(&typed) {
            // Settings are added to the time of day.
            assert!(
                Timestamp::now().checked_add(duration).is_ok(),
                "{typed}: {}",
                format_duration(duration)
            );
        }
        if let Ok(version) = typed.parse::<CudaVersion>() {
            assert_eq!(version.to_string().parse(), Ok(version));
        }

        let money = Money::cents(random.u64(0..10_000_000));
        let size = Size::gib(random.u64(0..100_000));
        assert_eq!((money.to_string().parse(), size.to_string().parse()), (Ok(money), Ok(size)));
        let duration = Duration::from_mins(random.u64(0..24 * 60));
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    });
}
