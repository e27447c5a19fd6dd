//! Our clients on our cluster, through random trouble on a paused clock. One seed is one run, and always the same run.
//!
//! There are four worlds. In [`outages`] the cluster fails under programs that behave. In [`services`] the programs and
//! their operators misbehave, at the client's default settings. In [`subscriptions`] they keep changing what they read.
//! In [`shares`] they work a queue as a share group.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OTTLA_SEEDS` | The seeds to run: a count from 0, or `FIRST..END`. The default is 20 |
//! | `OTTLA_SEED` | One seed to replay, printing its history and the logs of the clients and the broker |

mod chance;
mod journal;
mod nemesis;
mod outages;
mod run_state;
mod seeds;
mod services;
mod shares;
mod subscriptions;
mod violation;
