//! Putting a fixture back into Redis, as though it had just been written.

use percent_encoding::percent_decode_str;

use support::World;

/// A number within three hours of the fixture's own time, in microseconds, is a time.
const NEAR: u64 = 3 * 3600 * 1_000_000;

/// Runs the fixture's commands. Only their times change: each is as far from now as it was from `taken`.
pub fn restore(world: &World, fixture: &str, taken: u64) {
    let mut redis = world.servers().connect(1).unwrap();
    let (seconds, micros): (u64, u64) = redis::cmd("TIME").query(&mut redis).unwrap();
    let moved =
        |time: u64| (time.abs_diff(taken) < NEAR).then(|| time + seconds * 1_000_000 + micros - taken);
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let decode = |word| {
            if word == "''" {
                Vec::new()
            } else {
                percent_decode_str(word).collect()
            }
        };
        let words = Vec::from_iter(line.split(' ').map(|word| move_times(decode(word), moved)));
        redis::Cmd::new().arg(&words).exec(&mut redis).unwrap();
        redis::cmd("EXPIRE")
            .arg(&words[1])
            .arg(7200)
            .exec(&mut redis)
            .unwrap();
    }
}

/// A time is 8 big-endian bytes, or 16 digits.
fn move_times(mut word: Vec<u8>, moved: impl Fn(u64) -> Option<u64>) -> Vec<u8> {
    for at in 0..word.len() {
        let rest = &mut word[at..];
        if let Some(time) = rest
            .first_chunk()
            .and_then(|bytes| moved(u64::from_be_bytes(*bytes)))
        {
            rest[..8].copy_from_slice(&time.to_be_bytes());
        } else if let Some(time) = rest
            .get(..16)
            .and_then(|digits| moved(str::from_utf8(digits).ok()?.parse().ok()?))
        {
            rest[..16].copy_from_slice(time.to_string().as_bytes());
        }
    }
    word
}
