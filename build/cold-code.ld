/*
 * Sets apart the code that `podspan watch` never runs.
 *
 * The kernel maps a program in runs of 64 KiB or more, so while the two are mixed nearly all of it is resident.
 * A pattern is a part of a symbol's name, in which each identifier follows its length. A pattern that is stale or
 * wrong costs only memory, which tests/node/test_cost.py measures.
 */
SECTIONS {
    /* The compiler merges equal functions, so one of these may bear a cold type's name and serve every caller. */
    .text.shared : {
        *(.text._R*13drop_in_place* .text._R*7raw_vec* .text._R*9smallsort* .text._R*5boxed* .text._R*9drop_slow*)
        *(.text._R*4core3fmt*7Display* .text._R*5clone5Clone* .text._R*4drop4Drop* .text._R*5error5Error6source*)
        *(.text._R*12clap_builder*)
    }
    .text.cold : {
        /* What the agent uses a little of comes first, and so stays together. */
        *(.text._R*11tungstenite* .text._R*17annotate_snippets* .text._R*2de7content* .text._R*3api4apps*)
        *(.text._R*9quicksort* .text._R*5drift* .text._R*3fmt5Debug* .text._R*9SliceRead* .text._R*podspan6report*)
        /* The other commands. */
        *(.text._R*podspan5drive* .text._R*9lifecycle6driven* .text._R*podspan6client* .text._R*podspan7compare*)
        *(.text._R*9lifecycle7cluster* .text._R*7observe7objects* .text._R*9recording6reader* .text._R*3cli7explain*)
        *(.text._R*Deserialize*podspan3api* .text._R*podspan3api*Deserialize*)
        /* Reading facts back, which the agent does only as it takes over from another. */
        *(.text._R*Deserialize*podspan9lifecycle* .text._R*podspan9lifecycle*Deserialize*)
        /* Libraries that only those commands, or a rare setting, call for. */
        *(.text._R*19serde_path_to_error* .text._R*14buffered_input* .text._R*13clap_complete* .text._R*11portforward*)
        *(.text._R*13jsonpath_rust* .text._R*4pest* .text._R*5socks* .text._R*11miniz_oxide*)
        *(.text._R*14regex_automata* .text._R*12regex_syntax* .text._R*12aho_corasick*)
        *(.text._R*6tunnel* .text._R*5tls12* .text._R*10ExecConfig* .text._R*14ExecCredential* .text._R*10NodeStatus*)
        *(.text._R*5gimli* .text._R*9addr2line*)
    }
} INSERT AFTER .text;
