//! One run: the gateways, their store, the agents and the callers, and the faults that befall them.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::agents::{Agents, Wire};
use super::callers::{Client, Exchange, Knowledge};
use super::host::{self, Process};
use super::scenario::{AgentKind, Ending, Fault, Scenario, Work};
use crate::agents::Transport;
use crate::config::{Address, AgentConfig, Config, EndpointConfig, JournalConfig, Limits, Size, Span};
use crate::engine::Engine;
use crate::journal::Journal;
use crate::journal::simulated::{self, Data, Server, Trouble};
use crate::memory::Budget;

const DRAIN: Duration = Duration::from_secs(3);
/// How long after the last fault everything must have come to rest.
const REST: Duration = Duration::from_secs(400);

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) store: Arc<Server>,
    pub(super) agents: Mutex<Agents>,
    pub(super) exchanges: Mutex<Vec<Exchange>>,
    pub(super) knowledge: Mutex<Vec<Arc<Mutex<Knowledge>>>>,
    /// Each fault that has struck, from when and until when.
    pub(super) struck: Mutex<Vec<(Duration, Duration, Fault)>>,
    pub(super) log: Mutex<Vec<String>>,
    gateways: Mutex<Vec<Option<Gateway>>>,
    /// The agents' replicas that the config names now.
    named: Mutex<Vec<usize>>,
    work: BTreeMap<String, Arc<Work>>,
    /// Has one more owner for each caller that is not done.
    busy: Arc<()>,
}

#[derive(Clone)]
struct Gateway {
    process: Process,
    engine: Engine,
    store: Arc<simulated::Client>,
}

fn index(work: &Arc<Work>, all: &mut BTreeMap<String, Arc<Work>>) {
    all.insert(work.key.clone(), work.clone());
    work.children.iter().for_each(|child| index(child, all));
    if let Ending::Asks(next) = &work.ending {
        index(next, all);
    }
}

/// `replicas` are those that the config names. Each is at the port of its number.
fn config(lacks: Option<AgentKind>, replicas: &[usize]) -> Config {
    let address = |replica: &usize| Address { socket: ([10, 0, 0, 1], *replica as u16).into(), is_ready: true };
    let agent = |kind: AgentKind| {
        let named = EndpointConfig::at(format!("http://{}", kind.name()).parse().unwrap());
        let endpoint = EndpointConfig { addresses: Some(replicas.iter().map(address).collect()), ..named };
        (kind.name().into(), AgentConfig::at_endpoints(vec![endpoint]))
    };
    let agents = AgentKind::ALL.into_iter().filter(|kind| Some(*kind) != lacks).map(agent).collect();
    Config {
        agents,
        limits: Limits {
            stall_timeout: Span::seconds(4),
            question_timeout: Span::seconds(40),
            detached_timeout: Span::seconds(90),
            ..Limits::default()
        },
        ..Config::default()
    }
}

impl World {
    pub(super) fn new(scenario: Scenario) -> Arc<World> {
        let mut work = BTreeMap::new();
        scenario.work.iter().for_each(|(_, root)| index(root, &mut work));
        let mut journal = JournalConfig::default();
        if scenario.is_cramped {
            journal.retention_size = Size(6000);
        }
        Arc::new(World {
            store: Server::start(journal, scenario.is_shared),
            gateways: Mutex::new(vec![None; scenario.gateways.len()]),
            named: Mutex::new((0..scenario.replicas).collect()),
            agents: Mutex::default(),
            exchanges: Mutex::default(),
            knowledge: Mutex::default(),
            struck: Mutex::default(),
            log: Mutex::default(),
            busy: Arc::default(),
            scenario,
            work,
        })
    }

    /// Plays the scenario, ends its faults, and waits until nothing more happens. Gives what has not come to rest.
    pub(super) async fn play(self: &Arc<Self>) -> Vec<String> {
        (0..self.scenario.gateways.len()).for_each(|index| self.boot(index));
        for (after, work) in &self.scenario.work {
            let (after, client, busy) = (*after, Client::new(self, work, HeaderMap::new()), self.busy());
            tokio::spawn(async move {
                sleep(after).await;
                client.run().await;
                drop(busy);
            });
        }
        let faults = self.scenario.faults.iter().map(|&(after, fault)| async move {
            sleep(after).await;
            self.note(format_args!("FAULT {fault:?}"));
            self.strike(fault).await;
            self.note(format_args!("over: {fault:?}"));
            self.struck.lock().push((after, host::elapsed(), fault));
        });
        futures_util::future::join_all(faults).await;
        for gateway in self.gateways.lock().iter().flatten() {
            gateway.engine.reconfigure(config(None, &self.named.lock())).unwrap();
        }
        let give_up = host::elapsed() + REST;
        while !self.restless().is_empty() && host::elapsed() < give_up {
            sleep(Duration::from_secs(1)).await;
        }
        let restless = self.restless();
        self.note(format_args!("at rest, but for {restless:?}"));
        restless
    }

    /// Breaks the cycles between the world and its engines.
    pub(super) fn dissolve(&self) {
        self.gateways.lock().clear();
    }

    fn restless(&self) -> Vec<String> {
        let mut restless = self.store.unfinished();
        let gateways = self.gateways.lock();
        restless.extend(gateways.iter().flatten().any(|gateway| gateway.engine.is_busy()).then(|| "an engine".into()));
        restless.extend((Arc::strong_count(&self.busy) > 1).then(|| "a caller".into()));
        restless
    }

    fn boot(self: &Arc<Self>, index: usize) {
        let process = Process::default();
        let gateway = process.enter(|| {
            let (store, mut journal) = (
                simulated::Client::connect(&self.store),
                Journal::open(&JournalConfig::default(), &Budget::new(None)).unwrap(),
            );
            journal.durable = Some(store.clone());
            journal.replicas = self.scenario.is_shared.then(|| store.clone() as _);
            let (world, own) = (self.clone(), process.clone());
            let connect = move |agent: &AgentConfig, _: &Limits| {
                let kind = AgentKind::ALL.into_iter().find(|kind| agent.url.host_str() == Some(kind.name())).unwrap();
                Ok(Arc::new(Wire { replica: 0, world: world.clone(), kind, process: own.clone() })
                    as Arc<dyn Transport>)
            };
            let engine =
                Engine::with(journal, config(self.scenario.gateways[index], &self.named.lock()), Box::new(connect))
                    .unwrap();
            Gateway { process: process.clone(), engine, store }
        });
        self.note(format_args!("gateway {index} starts"));
        self.gateways.lock()[index] = Some(gateway);
    }

    fn gateway(&self, index: usize) -> Option<Gateway> {
        self.gateways.lock()[index].clone()
    }

    /// Kills a gateway, unless it is gone already, and starts another in its place.
    async fn replace(self: &Arc<Self>, index: usize, gateway: Gateway, away: Duration) {
        if !gateway.process.is_dead() {
            gateway.process.kill();
            gateway.store.disconnect();
            self.gateways.lock()[index] = None;
            self.note(format_args!("gateway {index} is gone"));
            sleep(away).await;
            self.boot(index);
        }
    }

    async fn strike(self: &Arc<Self>, fault: Fault) -> Option<()> {
        let (store, is_shared) = (&self.store, self.scenario.is_shared);
        match fault {
            Fault::Kill { gateway, away } => self.replace(gateway, self.gateway(gateway)?, away).await,
            Fault::Redeploy { gateway: index, away } => {
                let gateway = self.gateway(index)?;
                let engine = gateway.engine.clone();
                if gateway.process.spawn(async move { engine.shutdown(DRAIN).await }).await.is_ok() {
                    gateway.process.note_drained();
                }
                self.replace(index, gateway, away).await;
            }
            Fault::Freeze { gateway, lasts } => {
                let process = self.gateway(gateway)?.process;
                process.freeze();
                sleep(lasts).await;
                process.thaw();
            }
            Fault::CutFromStore { gateway, lasts } => {
                let name = crate::journal::Replicas::name(&*self.gateway(gateway)?.store).to_owned();
                store.suffer(Trouble::CutOff(name), lasts).await;
            }
            Fault::StoreDown(lasts) => store.suffer(Trouble::Down, lasts).await,
            Fault::StoreFrozen(lasts) => store.suffer(Trouble::Frozen, lasts).await,
            Fault::StoreFull(lasts) => store.suffer(Trouble::Full, lasts).await,
            Fault::StoreFlaky(lasts) => store.suffer(Trouble::Flaky, lasts).await,
            Fault::Failover { loses, away } if is_shared => {
                let replica = store.copy();
                sleep(loses).await;
                store.fail_over_to(replica);
                store.suffer(Trouble::Down, away).await;
            }
            Fault::StoreEmptied if is_shared => store.fail_over_to(Data::default()),
            Fault::Failover { away, .. } => {
                let gateway = self.gateway(0)?;
                store.lose_power();
                self.replace(0, gateway, away).await;
            }
            Fault::StoreEmptied => {}
            Fault::Damage => store.damage(&mut host::dice()),
            Fault::AgentsCut(lasts) => {
                self.agents.lock().cuts += 1;
                self.agents.lock().cut_streams(None);
                sleep(lasts).await;
                self.agents.lock().cuts -= 1;
            }
            Fault::ReplicaCut { replica, lasts } => {
                self.agents.lock().replica_cuts[replica] += 1;
                self.agents.lock().cut_streams(Some(replica));
                sleep(lasts).await;
                self.agents.lock().replica_cuts[replica] -= 1;
            }
            Fault::ReplicaUnlisted { replica, lasts } => {
                if !self.named.lock().contains(&replica) || self.named.lock().len() == 1 {
                    return None;
                }
                self.rename(|named| named.retain(|other| *other != replica));
                sleep(lasts).await;
                self.rename(|named| named.push(replica));
            }
            Fault::StreamsSilenced => self.agents.lock().silence_streams(),
        }
        Some(())
    }

    /// Changes which replicas every gateway's config names.
    fn rename(&self, change: impl FnOnce(&mut Vec<usize>)) {
        let mut named = self.named.lock();
        change(&mut named);
        for (gateway, lacks) in self.gateways.lock().iter().zip(&self.scenario.gateways) {
            gateway.iter().for_each(|gateway| gateway.engine.reconfigure(config(*lacks, &named)).unwrap());
        }
    }

    /// What a load balancer would pick.
    pub(super) fn any_gateway(&self) -> Option<(usize, Process, Engine)> {
        let index = host::dice().below(self.scenario.gateways.len());
        self.gateway(index).map(|gateway| (index, gateway.process, gateway.engine))
    }

    pub(super) fn work(&self, key: &str) -> Arc<Work> {
        self.work[key].clone()
    }

    pub(super) fn busy(&self) -> Arc<()> {
        self.busy.clone()
    }

    pub(super) fn new_knowledge(&self, key: &str) -> Arc<Mutex<Knowledge>> {
        let knowledge = Arc::new(Mutex::new(Knowledge { key: key.to_owned(), ..Knowledge::default() }));
        self.knowledge.lock().push(knowledge.clone());
        knowledge
    }

    pub(super) fn note(&self, what: Arguments<'_>) {
        self.log.lock().push(format!("{:8.3} {what}", host::elapsed().as_secs_f64()));
    }
}
