//! The members and nodes of the fleet under test.

use landfall_lab::Node;

/// The members' names, by member index.
pub const MEMBERS: [&str; 3] = ["north", "south", "west"];

/// The member, name and location of one node.
#[derive(Debug)]
pub struct NodeSpec {
    pub member_index: usize,
    pub name: &'static str,
    pub city: &'static str,
    pub country: &'static str,
}

/// The nodes of all members.
pub static NODES: [NodeSpec; 9] = [
    NodeSpec {
        member_index: 0,
        name: "n1",
        city: "Paris",
        country: "FR",
    },
    NodeSpec {
        member_index: 0,
        name: "n2",
        city: "Berlin",
        country: "DE",
    },
    NodeSpec {
        member_index: 0,
        name: "n3",
        city: "London",
        country: "GB",
    },
    NodeSpec {
        member_index: 1,
        name: "s1",
        city: "Lyon",
        country: "FR",
    },
    NodeSpec {
        member_index: 1,
        name: "s2",
        city: "Lyon",
        country: "FR",
    },
    NodeSpec {
        member_index: 1,
        name: "s3",
        city: "Berlin",
        country: "DE",
    },
    NodeSpec {
        member_index: 2,
        name: "w1",
        city: "Paris",
        country: "FR",
    },
    NodeSpec {
        member_index: 2,
        name: "w2",
        city: "London",
        country: "GB",
    },
    NodeSpec {
        member_index: 2,
        name: "w3",
        city: "Madrid",
        country: "ES",
    },
];

/// Lists the nodes of the member with the index `member`.
pub fn list_member_nodes(member: usize) -> impl Iterator<Item = &'static NodeSpec> {
    NODES.iter().filter(move |node| node.member_index == member)
}

impl NodeSpec {
    /// Builds the Node object, with a label that Landfall does not own.
    pub fn build_node(&self) -> Node {
        Node::new(self.name)
            .city(self.city)
            .label("rack", self.name)
    }
}
