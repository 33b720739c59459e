//! Generates the steps of each round.

use fastrand::Rng;

use crate::{faults::Fault, mistakes::Mistake};

/// The number of steps in a round.
pub const STEPS_PER_ROUND: usize = 12;
/// Makes every category of mistake occur once in three rounds.
const MISTAKES_PER_ROUND: usize = 2;
/// A restore restarts the hub's API server, which takes as long as the rest of a round.
const ROUNDS_PER_RESTORE: usize = 10;

/// The state that spreads the categories of mistakes evenly over the rounds.
#[derive(Default)]
pub struct Schedule {
    pending_mistakes: Vec<Mistake>,
    round_count: usize,
}

impl Schedule {
    /// Generates the next round. The second round restores the hub, so that a short run does too.
    pub fn generate_round(&mut self, rng: &mut Rng) -> Vec<Fault> {
        let mut steps: Vec<_> = (0..STEPS_PER_ROUND).map(|_| Fault::random(rng)).collect();
        if self.pending_mistakes.is_empty() {
            self.pending_mistakes = Mistake::generate_batch(rng);
        }
        // Mistakes come early, so that they last longer than Landfall debounces a member's changes.
        let midpoint = STEPS_PER_ROUND / 2;
        for (step, mistake) in steps
            .iter_mut()
            .zip(self.pending_mistakes.drain(..MISTAKES_PER_ROUND))
        {
            *step = Fault::Mistake(mistake);
        }
        rng.shuffle(&mut steps[..midpoint]);
        if self.round_count % ROUNDS_PER_RESTORE == 1 {
            steps[rng.usize(midpoint..STEPS_PER_ROUND)] = Fault::Mistake(Mistake::HubRestore);
        }
        self.round_count += 1;
        steps
    }
}
