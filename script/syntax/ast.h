/* The syntax tree of a script. It lives in an arena and never changes once it is parsed. */
#pragma once

#include "script/syntax/source.h"
#include "support/map.h"
#include "support/vec.h"

typedef struct Expr Expr;
typedef struct Stmt Stmt;
typedef VEC(Expr *) Exprs;
typedef VEC(Stmt *) Stmts;

typedef enum ExprKind {
    EXPR_NONE,
    EXPR_ELLIPSIS,
    EXPR_BOOL,          /* integer */
    EXPR_INT,           /* integer */
    EXPR_FLOAT,         /* real */
    EXPR_STRING,        /* text */
    EXPR_NAME,          /* text, and inside a function its slot */
    EXPR_ATTRIBUTE,     /* left.text */
    EXPR_SUBSCRIPT,     /* left[right] */
    EXPR_SLICE,         /* items[0]:items[1]:items[2] */
    EXPR_CALL,          /* left(items) */
    EXPR_KEYWORD,       /* text=left, among a call's items */
    EXPR_STARRED,       /* *left */
    EXPR_OPERATOR,      /* the op named `text` on items: `a + b` is "add" */
    EXPR_AND,           /* left and right */
    EXPR_OR,            /* left or right */
    EXPR_CONDITIONAL,   /* left if condition else right */
    EXPR_TUPLE,         /* items */
    EXPR_LIST,          /* items */
    EXPR_DICT,          /* items: a key, its value, and so on */
    EXPR_COMPREHENSION, /* left, an empty list or dict, is put in `slot` and filled by the statement `loop` */
} ExprKind;

struct Expr {
    ExprKind kind;
    Place place;
    int height;
    int slot; /* -1 outside a function */
    const char *text;
    union {
        int64_t integer;
        double real;
    };
    Expr *left, *right, *condition;
    Exprs items;
    Stmt *loop;
};

typedef enum StmtKind {
    STMT_EXPRESSION, /* value */
    STMT_ASSIGN,     /* targets = value, with perhaps a type */
    STMT_UPDATE,     /* targets[0] operation= value */
    STMT_IF,         /* if value: body, else: otherwise */
    STMT_WHILE,      /* while value: body */
    STMT_FOR,        /* for targets[0] in value: body */
    STMT_WITH,       /* with value [as targets[0]]: body */
    STMT_RETURN,     /* value */
    STMT_RAISE,      /* value */
    STMT_DELETE,     /* targets */
    STMT_BREAK,
    STMT_CONTINUE,
} StmtKind;

struct Stmt {
    StmtKind kind;
    Place place;
    int end; /* the offset after it */
    const char *operation;
    Exprs targets;
    Expr *value, *type;
    Stmts body, otherwise;
};

/* Every name that a function mentions has a slot. One that it never assigns stands for a global. */
typedef struct Local {
    const char *name;
    bool assigned;
    int last_read; /* no read can follow this offset, not even on a later iteration of a loop; zero if never
                    * read
                    */
} Local;

typedef struct ParameterDef {
    const char *name;
    Place place;
    Expr *type, *preset; /* either may be NULL */
    bool keyword_only, variadic;
} ParameterDef;

typedef struct Unit Unit;
typedef struct ClassDef ClassDef;

typedef struct FunctionDef {
    const char *name;
    Place place;
    const Unit *unit;
    const ClassDef *owner;        /* of a method */
    VEC(ParameterDef) parameters; /* they have the first slots */
    Expr *result_type;
    Stmts body;
    VEC(Local) locals;
    bool is_static, is_property;
} FunctionDef;

/* `name: type = value` in a class. Either part may be NULL. */
typedef struct FieldDef {
    const char *name;
    Expr *type, *value;
} FieldDef;

struct ClassDef {
    const char *name;
    Place place;
    const Unit *unit;
    Expr *base; /* or NULL */
    VEC(FieldDef) fields;
    VEC(FunctionDef *) methods;
};

/* A name at the top level. One of the last four is set. */
typedef struct Definition {
    const char *name;
    Place place;
    const FunctionDef *function;
    const ClassDef *class_def;
    const Expr *value;
    const char *import; /* the dotted path that the name stands for */
} Definition;

struct Unit {
    const SourceText *source;
    VEC(Definition *) definitions;
    Map definitions_by_name;
    Exprs calls;   /* every call in the text */
    Exprs lookups; /* every `name["key"]` */
};

/* Fails with a message that shows the place. */
Unit *parse_unit(Arena *arena, const SourceText *source);

/* Adds the definitions in some lines of the unit's source. */
bool parse_lines(Arena *arena, Unit *unit, Place start, int end);

/* These return NULL if there is none. */
const Definition *unit_definition(const Unit *unit, const char *name);
const FunctionDef *class_method(const ClassDef *class_def, const char *name);
const FieldDef *class_field(const ClassDef *class_def, const char *name);
/* The last name of a dotted path: "Tensor" for `torch.Tensor`. "" for anything else. */
const char *expr_last_name(const Expr *expr);
/* Whether no path reaches the end of the statements. */
bool always_exits(Stmts statements);
/* Whether a `break` among them ends the loop around them. */
bool may_break(Stmts statements);
