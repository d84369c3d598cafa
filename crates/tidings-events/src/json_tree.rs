//! Parsed JSON that takes little memory, for the templates and schemas that look into events' data.
//!
//! A `serde_json::Value` can take over a hundred times the size of its text, since each object and
//! array in it has allocations of its own. A [`JsonTree`] takes twelve bytes for each value and
//! each member's name, which is at most six times the size of the text. It is made in one pass, and
//! it keeps each number as it was written.

/// Whether an object's members that are null are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NullMembers {
    Keep,
    Omit,
}

#[derive(Debug, Default)]
pub(crate) struct JsonTree {
    text: Box<str>,
    /// The contents of the strings that have escapes, one after another.
    unescaped: String,
    /// The children of each array or object are adjacent here. The root is the last.
    nodes: Vec<Node>,
    depth: usize,
    has_invalid_string: bool,
}

/// Names one value of a tree, or the name of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u32);

/// One value of a tree.
#[derive(Clone, Copy)]
pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    /// A number as it was written.
    Number(&'a str),
    String(&'a str),
    /// A string with half of a surrogate pair, which is not valid text.
    InvalidString,
    Array(Elements),
    Object(Members),
}

/// The elements of an array.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elements {
    first: u32,
    count: u32,
}

/// The members of an object, in the order of their names. Of several with one name, only the last
/// is kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Members {
    first: u32,
    count: u32,
}

/// `start` and `len` are a range of the text, of the unescaped strings or of the nodes, as `kind`
/// says.
#[derive(Clone, Copy, Debug)]
struct Node {
    kind: Kind,
    start: u32,
    len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Null,
    True,
    False,
    Number,
    PlainString,
    EscapedString,
    InvalidString,
    Array,
    /// The children are each member's name, followed by its value.
    Object,
}

impl Node {
    /// An event is far smaller than the 4 GiB that the fields can count.
    fn new(kind: Kind, start: usize, len: usize) -> Self {
        Self {
            kind,
            start: start as u32,
            len: len as u32,
        }
    }

    fn range(self) -> std::ops::Range<usize> {
        let start = self.start as usize;
        start..start + self.len as usize
    }
}

impl Elements {
    pub fn count(self) -> usize {
        self.count as usize
    }

    pub fn get(self, index: usize) -> Option<NodeId> {
        (index < self.count()).then(|| NodeId(self.first + index as u32))
    }

    pub fn iter(self) -> impl Iterator<Item = NodeId> {
        (self.first..self.first + self.count).map(NodeId)
    }
}

impl Members {
    pub fn count(self) -> usize {
        self.count as usize
    }

    /// Yields each member's name and value.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = (NodeId, NodeId)> {
        (0..self.count).map(move |index| self.at(index))
    }

    fn at(self, index: u32) -> (NodeId, NodeId) {
        let name = self.first + 2 * index;
        (NodeId(name), NodeId(name + 1))
    }
}

impl JsonTree {
    /// Parses `json`, which must be valid. Any other text gives a tree that means nothing.
    pub fn parse(json: &str, null_members: NullMembers) -> Self {
        let mut builder = Builder {
            tree: Self {
                text: json.into(),
                ..Self::default()
            },
            null_members,
            pending: Vec::new(),
            open: Vec::new(),
        };

        let mut position = 0;
        while position < json.len() {
            position += builder.read_token(json, position);
        }
        builder.finish()
    }

    pub fn root(&self) -> NodeId {
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// How deeply objects and arrays nest.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Whether any string or name is a [`Json::InvalidString`]. A member with such a name is left
    /// out of its object.
    pub fn has_invalid_string(&self) -> bool {
        self.has_invalid_string
    }

    pub fn get(&self, id: NodeId) -> Json<'_> {
        let node = self.nodes[id.0 as usize];
        match node.kind {
            Kind::Null => Json::Null,
            Kind::True => Json::Bool(true),
            Kind::False => Json::Bool(false),
            Kind::Number => Json::Number(self.text_of(node)),
            Kind::PlainString | Kind::EscapedString => Json::String(self.text_of(node)),
            Kind::InvalidString => Json::InvalidString,
            Kind::Array => Json::Array(Elements {
                first: node.start,
                count: node.len,
            }),
            Kind::Object => Json::Object(Members {
                first: node.start,
                count: node.len / 2,
            }),
        }
    }

    /// Returns the text of a member's name.
    pub fn name(&self, id: NodeId) -> &str {
        self.text_of(self.nodes[id.0 as usize])
    }

    /// Returns the name and the value of the member that is called `name`.
    pub fn find(&self, members: Members, name: &str) -> Option<(NodeId, NodeId)> {
        let children = &self.nodes[members.first as usize..][..2 * members.count()];
        let (pairs, _) = children.as_chunks::<2>();
        let index = pairs
            .binary_search_by(|[other, _]| self.text_of(*other).cmp(name))
            .ok()?;
        Some(members.at(index as u32))
    }

    /// Yields every number as it was written.
    pub fn numbers(&self) -> impl Iterator<Item = &str> {
        let numbers = self.nodes.iter().filter(|node| node.kind == Kind::Number);
        numbers.map(|&node| self.text_of(node))
    }

    fn text_of(&self, node: Node) -> &str {
        match node.kind {
            Kind::Number | Kind::PlainString => &self.text[node.range()],
            Kind::EscapedString => &self.unescaped[node.range()],
            _ => "",
        }
    }
}

struct Builder {
    tree: JsonTree,
    null_members: NullMembers,
    /// The children of the arrays and objects that have not been closed yet.
    pending: Vec<Node>,
    /// Where the children of each of those begin in `pending`.
    open: Vec<usize>,
}

impl Builder {
    /// Reads what begins at `position`, and returns its length.
    fn read_token(&mut self, json: &str, position: usize) -> usize {
        let rest = &json.as_bytes()[position..];
        let (kind, len) = match rest[0] {
            b'"' => return self.read_string(json, position),
            b'-' | b'0'..=b'9' => {
                let is_in_number = |byte: &&u8| byte.is_ascii_digit() || b".eE+-".contains(*byte);
                (Kind::Number, rest.iter().take_while(is_in_number).count())
            }
            b'n' => (Kind::Null, "null".len()),
            b't' => (Kind::True, "true".len()),
            b'f' => (Kind::False, "false".len()),
            punctuation => {
                self.read_punctuation(punctuation);
                return 1;
            }
        };
        self.pending.push(Node::new(kind, position, len));
        len
    }

    fn read_punctuation(&mut self, byte: u8) {
        match byte {
            b'[' | b'{' => {
                self.open.push(self.pending.len());
                self.tree.depth = self.tree.depth.max(self.open.len());
            }
            b']' => self.close(Kind::Array),
            b'}' => self.close(Kind::Object),
            _ => {}
        }
    }

    /// Reads the string whose opening quote is at `position`, and returns its length with both
    /// quotes.
    fn read_string(&mut self, json: &str, position: usize) -> usize {
        let start = position + 1;
        let mut end = start;
        let mut has_escape = false;
        loop {
            match json.as_bytes().get(end) {
                Some(b'"') => break,
                Some(b'\\') => {
                    has_escape = true;
                    end += 2;
                }
                Some(_) => end += 1,
                None => return json.len() - position,
            }
        }

        let node = if has_escape {
            self.unescape(&json[position..=end])
        } else {
            Node::new(Kind::PlainString, start, end - start)
        };
        self.pending.push(node);
        end + 1 - position
    }

    fn unescape(&mut self, quoted: &str) -> Node {
        let Ok(text) = serde_json::from_str::<String>(quoted) else {
            self.tree.has_invalid_string = true;
            return Node::new(Kind::InvalidString, 0, 0);
        };
        let start = self.tree.unescaped.len();
        self.tree.unescaped.push_str(&text);
        Node::new(Kind::EscapedString, start, text.len())
    }

    /// Moves the children of the innermost array or object into the tree.
    fn close(&mut self, kind: Kind) {
        let Some(first_child) = self.open.pop() else {
            return;
        };

        let start = self.tree.nodes.len();
        if kind == Kind::Array {
            let elements = &self.pending[first_child..];
            self.tree.nodes.extend_from_slice(elements);
        } else {
            self.move_members(first_child);
        }
        let len = self.tree.nodes.len() - start;

        self.pending.truncate(first_child);
        self.pending.push(Node::new(kind, start, len));
    }

    fn move_members(&mut self, first_child: usize) {
        let tree = &mut self.tree;
        let (members, _) = self.pending[first_child..].as_chunks_mut::<2>();
        // The sort is stable, so the last member of a name is still the last.
        members.sort_by(|[left, _], [right, _]| tree.text_of(*left).cmp(tree.text_of(*right)));

        let mut members = members
            .iter()
            .filter(|[name, _]| name.kind != Kind::InvalidString)
            .peekable();
        while let Some(&[name, value]) = members.next() {
            let is_replaced = members
                .peek()
                .is_some_and(|next| tree.text_of(next[0]) == tree.text_of(name));
            let is_omitted = value.kind == Kind::Null && self.null_members == NullMembers::Omit;
            if !is_replaced && !is_omitted {
                tree.nodes.extend([name, value]);
            }
        }
    }

    fn finish(mut self) -> JsonTree {
        let root = self.pending.pop().unwrap_or(Node::new(Kind::Null, 0, 0));
        // The root must not double the list of a large array's elements.
        self.tree.nodes.reserve_exact(1);
        self.tree.nodes.push(root);
        self.tree
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn to_value(tree: &JsonTree, id: NodeId) -> Value {
        match tree.get(id) {
            Json::Null | Json::InvalidString => Value::Null,
            Json::Bool(value) => value.into(),
            Json::Number(text) => serde_json::from_str(text).unwrap(),
            Json::String(text) => text.into(),
            Json::Array(elements) => elements.iter().map(|id| to_value(tree, id)).collect(),
            Json::Object(members) => members
                .iter()
                .map(|(name, value)| {
                    assert_eq!(tree.find(members, tree.name(name)), Some((name, value)));
                    (tree.name(name).to_owned(), to_value(tree, value))
                })
                .collect(),
        }
    }

    #[test]
    fn a_tree_has_what_serde_json_reads() {
        for json in [
            " -1.5e+3 ",
            r#""""#,
            "[[],{},[[null]],true,false]",
            r#"{"b":1,"ż":{"":[0, "]}"]},"a\"\\":"\u017c\n\\","\u0062":2,"a":null}"#,
        ] {
            let tree = JsonTree::parse(json, NullMembers::Keep);
            let expected: Value = serde_json::from_str(json).unwrap();
            assert_eq!(to_value(&tree, tree.root()), expected, "{json}");
        }
    }

    #[test]
    fn null_members_and_invalid_names_can_be_left_out() {
        let json = r#"{"":1,"\ud800":2,"a":3,"a":null,"b":[null]}"#;
        let tree = JsonTree::parse(json, NullMembers::Omit);

        assert_eq!(to_value(&tree, tree.root()), json!({"": 1, "b": [null]}));
        assert!(tree.has_invalid_string());
    }

    #[test]
    fn no_shape_has_more_than_six_bytes_of_nodes_for_each_byte_of_text() {
        for element in ["0", r#"{"":0}"#, "[[[[[[]]]]]]"] {
            let json = format!("[{}]", vec![element; 1000].join(","));
            let tree = JsonTree::parse(&json, NullMembers::Keep);
            assert!(size_of_val(&tree.nodes[..]) <= 6 * (json.len() + 1));
        }
    }
}
