"""A small application on SQLAlchemy and Alembic. Its argument is the URL of an empty database."""

import datetime
import decimal
import enum
import sys
import uuid

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql


class Binding(enum.Enum):
    paper = "paper"
    cloth = "cloth"


class Base(orm.DeclarativeBase):
    pass


class Shelf(Base):
    __tablename__ = "shelf"
    id = orm.mapped_column(sa.BigInteger, sa.Identity(), primary_key=True)
    label = orm.mapped_column(sa.String(20), unique=True, nullable=False, comment="As on its sign")
    books = orm.relationship("Book", back_populates="shelf", cascade="all, delete", passive_deletes=True)


class Book(Base):
    __tablename__ = "book"
    __table_args__ = (
        sa.CheckConstraint("price >= 0", name="not_negative"),
        sa.Index("book_by_title", sa.text("lower(title)"), postgresql_where=sa.text("price > 0")),
        sa.Index("book_by_details", "details", postgresql_using="gin"),
    )
    id = orm.mapped_column(sa.Uuid, primary_key=True, default=uuid.uuid4)
    shelf_id = orm.mapped_column(sa.ForeignKey("shelf.id", ondelete="CASCADE"), nullable=False)
    title = orm.mapped_column(sa.Text, nullable=False)
    price = orm.mapped_column(sa.Numeric(6, 2), server_default="0")
    binding = orm.mapped_column(sa.Enum(Binding))
    subjects = orm.mapped_column(postgresql.ARRAY(sa.Text))
    details = orm.mapped_column(postgresql.JSONB)
    added = orm.mapped_column(sa.DateTime(timezone=True), server_default=sa.func.now())
    shelf = orm.relationship(Shelf, back_populates="books")


def differences(engine):
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        return compare_metadata(context, Base.metadata)


def stock(session):
    books = [
        Book(title="Lakes", price=decimal.Decimal("12.50"), binding=Binding.cloth, subjects=["water", "maps"]),
        Book(title="Fells", price=8, binding=Binding.paper, details={"pages": 120, "languages": ["en", "no"]}),
    ]
    session.add_all([Shelf(label="north", books=books), Shelf(label="south")])
    session.commit()


def query(session):
    shelves = session.scalars(sa.select(Shelf).options(orm.joinedload(Shelf.books)).order_by(Shelf.id).limit(2))
    assert [(shelf.label, len(shelf.books)) for shelf in shelves.unique()] == [("north", 2), ("south", 0)]
    assert session.scalar(sa.select(Book.title).where(Book.details.contains({"languages": ["no"]}))) == "Fells"
    lakes = session.scalars(sa.select(Book).where(Book.subjects.contains(["maps"])).with_for_update()).one()
    assert (lakes.price, lakes.binding) == (decimal.Decimal("12.50"), Binding.cloth)
    assert abs(lakes.added - datetime.datetime.now(datetime.UTC)) < datetime.timedelta(hours=1)
    running = sa.func.sum(Book.price).over(order_by=Book.title)
    assert session.scalars(sa.select(running).order_by(Book.title)).all() == [8, decimal.Decimal("20.50")]


def change(session):
    try:
        with session.begin_nested():
            session.execute(sa.update(Book).values(price=-1))
        raise AssertionError("a negative price was accepted")
    except sa.exc.IntegrityError as error:
        assert error.orig.diag.constraint_name == "not_negative"
    upsert = postgresql.insert(Shelf).values([{"label": "south"}, {"label": "east"}])
    upsert = upsert.on_conflict_do_update(index_elements=["label"], set_={"label": upsert.excluded.label + "!"})
    assert session.scalars(upsert.returning(Shelf.label)).all() == ["south!", "east"]
    session.commit()


def migrate(engine):
    with engine.begin() as connection:
        operations = Operations(MigrationContext.configure(connection))
        operations.add_column("book", sa.Column("copies", sa.Integer, nullable=False, server_default="1"))
        operations.alter_column("book", "title", type_=sa.String(80))
        assert connection.scalar(sa.text("SELECT sum(copies) FROM book")) == 2
    found = [difference[0] if isinstance(difference, list) else difference for difference in differences(engine)]
    assert sorted(difference[0] for difference in found) == ["modify_type", "remove_column"], found


def main():
    engine = sa.create_engine(sys.argv[1].replace("postgresql:", "postgresql+psycopg:", 1))
    Base.metadata.create_all(engine)
    assert differences(engine) == [], differences(engine)
    with orm.Session(engine) as session:
        stock(session)
        query(session)
        change(session)
    migrate(engine)
    with orm.Session(engine) as session:
        session.delete(session.scalars(sa.select(Shelf).filter_by(label="north")).one())
        assert session.scalar(sa.select(sa.func.count()).select_from(Book)) == 0
    Base.metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == []
    print("ok")


main()
